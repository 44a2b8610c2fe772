package admin

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

func localTokens(log *ledger.Ledger) wire.Tokens {
	return wire.Tokens{Store: auth.New(log), By: state.LocalPrincipal()}
}

// CreateToken makes a token. Its secret is in the result, and is stored nowhere.
func (a *Admin) CreateToken(ctx context.Context, req client.TokenRequest) (client.Token, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.Token, error) { return localTokens(log).Create(ctx, req) })
}

// Tokens lists every token, expired and revoked ones too.
func (a *Admin) Tokens(ctx context.Context) (client.TokenList, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.TokenList, error) { return localTokens(log).List(ctx) })
}

// RevokeToken revokes the token with an id, or all with a name. A running gateway
// refuses them from the next request on, and ends their containers.
func (a *Admin) RevokeToken(ctx context.Context, idOrName string) (client.TokenList, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (client.TokenList, error) { return localTokens(log).Revoke(ctx, idOrName) })
}
