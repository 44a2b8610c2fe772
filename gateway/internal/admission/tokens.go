package admission

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

// tokenCheckInterval bounds how long a container outlives its token.
const tokenCheckInterval = 200 * time.Millisecond

// TokenEnded reports whether a principal's token is revoked or has expired, or the principal is suspended.
// It is false when the store is down, since nothing new can be admitted then anyway.
func (g *Gate) TokenEnded(ctx context.Context, who auth.Principal) bool {
	return who.Token != "" && auth.Ended(g.options.Tokens.Live(ctx, who))
}

// endRevoked ends the containers of tokens that were revoked, by this process or another, or that have expired.
func (g *Gate) endRevoked() {
	g.mu.Lock()
	containers := slices.Collect(maps.Keys(g.containers))
	g.mu.Unlock()
	ended := map[string]bool{}
	for _, c := range containers {
		if _, known := ended[c.Owner.Token]; !known {
			ended[c.Owner.Token] = g.TokenEnded(g.stopping, c.Owner)
		}
		if ended[c.Owner.Token] {
			c.end(EndRevoked)
		}
	}
}
