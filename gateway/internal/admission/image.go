package admission

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/signing"
)

// InspectImage verifies an image at the caller's rate, and permits nothing.
// One that does not verify gives a [*signing.Error].
func (g *Gate) InspectImage(ctx context.Context, who auth.Principal, ref string) (*signing.Image, error) {
	account, err := g.enter(who, Request{})
	if err != nil {
		return nil, err
	}
	defer g.leave(account)
	if _, err := g.pace(ctx, who, account); err != nil {
		return nil, err
	}
	return g.verifyImage(ctx, ref)
}

// Usage is what a principal holds now, through every door.
func (g *Gate) Usage(who auth.Principal) policies.Usage {
	return g.account(who.Name).held()
}

// TokenEnded reports whether the caller's token has been revoked or has expired.
func (g *Gate) TokenEnded(ctx context.Context, who auth.Principal) bool {
	return g.tokenEnded(ctx, who)
}
