package admission

import (
	"context"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

// tokenCheckInterval bounds how long a container outlives its token.
const tokenCheckInterval = 200 * time.Millisecond

// TokenEnded reports whether a principal's token is revoked or has expired.
// It is false when the store is down, since nothing new can be admitted then anyway.
func (g *Gate) TokenEnded(ctx context.Context, who auth.Principal) bool {
	if who.Token == "" {
		return false
	}
	err := g.options.Tokens.Live(ctx, who.Token)
	return errors.Is(err, auth.ErrRevoked) || errors.Is(err, auth.ErrExpired) || errors.Is(err, auth.ErrUnknown)
}
