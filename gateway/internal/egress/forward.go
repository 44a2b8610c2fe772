package egress

import (
	"context"
	"fmt"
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

// decideAndSend returns when the program has its answer. On an opened connection that is before the outcome
// is recorded, so that the program's next request does not wait for that commit as well as for its own.
func (x *exchange) decideAndSend() error {
	result := make(chan error, 2)
	x.work.Go(func() {
		// No server stands between a panic here and the whole gateway.
		defer func() {
			if cause := recover(); cause != nil {
				result <- fmt.Errorf("deciding a request: %v", cause)
			}
		}()
		result <- untilReached(x.pool.inOrder(x.to), func(address netip.Addr) error {
			return x.gate.Request(x.ctx, x.to.connection(address), x.facts, func(ctx context.Context, admitted policies.Connection) (admission.Traffic, error) {
				traffic, err := x.relay(ctx, admitted)
				if traffic.Status != 0 {
					x.pool.answered(x.to, address)
				}
				if traffic.Answered = err == nil && x.to.opened; traffic.Answered {
					result <- nil
				}
				return traffic, err
			})
		})
	})
	return <-result
}
