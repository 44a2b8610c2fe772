package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

func (a *app) policyPushCommand() *cobra.Command {
	var o admin.PushOptions
	cmd := &cobra.Command{
		Use:   "push FILE oci://HOST/REPOSITORY:TAG",
		Short: "Publish a signed bundle to a registry, with your Docker credentials",
		Args:  arguments(2, 0),
		RunE: a.refuseURL("a registry", func(cmd *cobra.Command, args []string) error {
			o.File, o.To = args[0], args[1]
			pinned, err := admin.PushBundle(cmd.Context(), o)
			return a.printResult(cmd, map[string]string{"bundle": pinned}, err, func(w io.Writer) { fmt.Fprintln(w, "pushed", printable(pinned)) })
		}),
	}
	cmd.Flags().StringVar(&o.CAFile, "ca", "", "PEM `file` of a private CA")
	cmd.Flags().StringVar(&o.TokenFile, "token-file", "", "`file` that holds a bearer token, in place of the Docker credentials")
	return cmd
}
