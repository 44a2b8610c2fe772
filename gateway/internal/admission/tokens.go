package admission

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// tokenCheckInterval bounds how long a container outlives its token, or its principal's suspension.
const tokenCheckInterval = 200 * time.Millisecond

// TokenEnded reports whether a principal's token is revoked or has expired, or the principal is suspended.
// It is false when the store is down, since nothing new can be admitted then anyway.
func (g *Gate) TokenEnded(ctx context.Context, who auth.Principal) bool {
	return g.endOf(ctx, who) != ""
}

// endOf says why a principal may no longer act with its token, or "".
func (g *Gate) endOf(ctx context.Context, who auth.Principal) EndReason {
	if who.Token == "" {
		return ""
	}
	switch err := g.options.Tokens.Live(ctx, who); {
	case errors.Is(err, auth.ErrSuspended):
		return EndPrincipalSuspended
	case auth.Ended(err):
		return EndRevoked
	}
	return ""
}

// checkAfterWait refuses a request whose principal may no longer act.
func (g *Gate) checkAfterWait(ctx context.Context, who auth.Principal) error {
	switch g.endOf(ctx, who) {
	case "":
		return nil
	case EndPrincipalSuspended:
		return Suspended()
	default:
		return problem.New(http.StatusUnauthorized, "token_revoked", "the token ended while the request waited")
	}
}

// endRevoked ends the containers of tokens that were revoked, by this process or another, or that have expired.
func (g *Gate) endRevoked() {
	ended := map[string]bool{}
	for _, c := range g.listContainers() {
		if _, known := ended[c.Owner.Token]; !known {
			ended[c.Owner.Token] = g.endOf(g.stopping, c.Owner) == EndRevoked
		}
		if ended[c.Owner.Token] {
			c.end(EndRevoked)
		}
	}
}
