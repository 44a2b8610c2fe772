package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

func (a *app) tokenCommand() *cobra.Command {
	var request client.TokenRequest
	create := &cobra.Command{
		Use:   "create --name NAME --role ROLE",
		Short: "Create a token and print it; it cannot be shown again",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			token, err := local.CreateToken(cmd.Context(), request)
			return a.printResult(cmd, token, err, func(w io.Writer) { fmt.Fprintln(w, token.Secret) })
		}),
	}
	create.Flags().StringVar(&request.Name, "name", "", "the principal; tokens with one name share their work and quota")
	create.Flags().StringVar(&request.Role, "role", "", "agent, author, auditor, approver, monitor or admin")
	create.Flags().StringVar(&request.TTL, "ttl", "", "how long it lasts, such as 12h or 30d (default: for ever)")
	create.Flags().StringToStringVar(&request.Labels, "label", nil, "NAME=VALUE for policy to see; may be repeated")

	list := &cobra.Command{
		Use:   "list",
		Short: "List the tokens",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			tokens, err := local.Tokens(cmd.Context())
			return a.printTokens(cmd, tokens, err)
		}),
	}
	revoke := &cobra.Command{
		Use:   "revoke ID|NAME",
		Short: "Revoke a token, or all that have a name, and end their sandboxes",
		Args:  cobra.ExactArgs(1),
		RunE: a.local(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			tokens, err := local.RevokeToken(cmd.Context(), args[0])
			return a.printTokens(cmd, tokens, err)
		}),
	}
	return group("token", "Make, list and revoke tokens", create, list, revoke)
}

func (a *app) printTokens(cmd *cobra.Command, list client.TokenList, err error) error {
	return a.printResult(cmd, list, err, func(w io.Writer) {
		fmt.Fprintln(w, "ID\tNAME\tROLE\tCREATED\tSTATE")
		for _, token := range list.Tokens {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", token.ID, printable(token.Name), token.Role, token.Created.Format(time.RFC3339), tokenState(token))
		}
	})
}

func tokenState(token client.Token) string {
	switch {
	case token.Revoked != nil:
		return "revoked"
	case token.Expires == nil:
		return "active"
	case time.Now().After(*token.Expires):
		return "expired"
	}
	return "active until " + token.Expires.Format(time.RFC3339)
}
