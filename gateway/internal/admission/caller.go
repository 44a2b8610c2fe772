package admission

import (
	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// Caller is who asks, and through which door.
type Caller struct {
	auth.Principal
	Door string
	// These are recorded as in [audit.Caller].
	Address, ForwardedFor, Traceparent string
	Tags                               audit.Tags
	// IdempotencyKey, if not nil, is stored with a decision that starts work, so that a retry can find it.
	IdempotencyKey []byte
	// GatewayCode says that the gateway wrote the code that it runs for this caller. No door sets it.
	GatewayCode bool
}

// Payload returns the record's [audit.PayloadCaller]; nil if nothing is known.
func (c Caller) Payload() []byte {
	if c.Token+c.Address == "" && len(c.Tags) == 0 {
		return nil
	}
	payload, _ := wire.Marshal(audit.Caller{ // text always encodes
		Token: c.Token, Address: c.Address, ForwardedFor: c.ForwardedFor, Traceparent: c.Traceparent, Tags: c.Tags,
	})
	return payload
}

// Tags are those with which the sandbox was first created. All that is done in it has them too.
func (c *Container) Tags() audit.Tags {
	if c.Disk != nil {
		return c.Disk.Decision.Tags
	}
	return c.Decision.Tags
}

// allTags joins a sandbox's tags, the caller's and the request's. None may change
// another, or work could be kept out of the task that it belongs to.
func allTags(who Caller, req Request) (tags audit.Tags, err error) {
	if req.in != nil {
		tags = req.in.Tags()
	} else if req.resumes != nil {
		tags = req.resumes.Tags()
	}
	if tags, err = tags.With(who.Tags); err == nil {
		tags, err = tags.With(req.Tags)
	}
	if err != nil {
		return nil, problem.Invalid("/tags", "%v, counting those of the sandbox and of the connection", err)
	}
	return tags, nil
}
