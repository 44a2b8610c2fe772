package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp",
		Short: "Speak MCP on standard input and output, as the holder of $SALLYPORT_TOKEN",
		Args:  cobra.NoArgs,
		RunE: with(a.client, func(cmd *cobra.Command, _ []string, remote *client.Client) error {
			if err := mcp.Bridge(cmd.Context(), remote, gateway.Version(), os.Stdin, os.Stdout); cmd.Context().Err() == nil {
				return err
			}
			return nil
		}),
	}
}
