package egress

import (
	"context"
	"net/http"
	"net/netip"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/policies"
)

// forward makes one HTTP request, plain or on an opened connection, under a decision of its own.
func (s *session) forward(w http.ResponseWriter, r *http.Request, to destination) {
	x := &exchange{session: s, settings: s.Settings(), to: to, writer: w, control: http.NewResponseController(w), request: r}
	x.body.source = r.Body
	x.body.ended.Store(r.ContentLength == 0)
	err := x.describe()
	if err == nil {
		err = x.decideAndSend()
	}
	x.body.stop(x.control)
	switch {
	case err == nil && x.complete:
		return
	case err != nil && !x.responded:
		s.reply(w, to, err)
		return
	case err != nil:
		_ = s.failed(to, err)
	}
	// Breaking the connection is the only way left to say that the response is incomplete.
	panic(http.ErrAbortHandler)
}

func (x *exchange) decideAndSend() error {
	return untilReached(x.pool.inOrder(x.to), func(address netip.Addr) error {
		relay := func(ctx context.Context, admitted policies.Connection) (admission.Traffic, error) {
			traffic, err := x.relay(ctx, admitted)
			if traffic.Status != 0 {
				x.pool.answered(x.to, address)
			}
			return traffic, err
		}
		if !x.described {
			return x.gate.Connect(x.ctx, x.to.connection(address), relay)
		}
		return x.gate.Request(x.ctx, x.to.connection(address), x.facts, relay)
	})
}
