package admission

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies/shell"
)

// The limits count bytes as they are sent. The gateway holds two or three copies of each.
const (
	requestBytesEach, requestBytesTotal     = 16 << 20, 40 << 20
	responseBytesEach, responseBytesTotal   = 16 << 20, 40 << 20
	recordingBytesEach, recordingBytesTotal = 24 << 20, 64 << 20
	// headroomBytes of each total are for the principals that hold at most lightBytes.
	headroomBytes, lightBytes = 8 << 20, 2 << 20
	// responseOverdrafts is how many responses may pass the limits, so that the oldest can always finish.
	responseOverdrafts = 4
	// requestOverhead is charged for a request besides its body. It covers a response of that size.
	requestOverhead = 16 << 10
	// shareQueue is how many requests may wait for one resource, each for at most shareWait.
	shareQueue = 2048
	shareWait  = 20 * time.Second
)

// resources are the gateway's own memory, as it is divided among principals.
// Requests and responses are separate, so that a request never waits for what it holds itself.
type resources struct {
	requests, responses, recording *scheduler
}

func newResources(stopping context.Context) resources {
	bytes := func(each, total int64, overdrafts int) *scheduler {
		return newScheduler(stopping, limits{
			total: amount{bytes: total}, share: amount{bytes: each}, headroom: amount{bytes: headroomBytes}, light: amount{bytes: lightBytes},
			queue: shareQueue, wait: shareWait, overdrafts: overdrafts,
		})
	}
	return resources{
		requests:  bytes(requestBytesEach, requestBytesTotal, 0),
		responses: bytes(responseBytesEach, responseBytesTotal, responseOverdrafts),
		recording: bytes(recordingBytesEach, recordingBytesTotal, 0),
	}
}

// Share is one request's reservation within its principal's share of the gateway's memory.
// A nil Share, which the gateway's own work has, limits nothing.
type Share struct {
	gate                        *Gate
	principal                   string
	request, response           *Reservation
	requestBytes, responseBytes atomic.Int64
	contentBytes                atomic.Int64
}

type shareKey struct{}

// OpenShare returns an empty share for one request, and a context that carries it.
// A door closes it when the response has been written.
func (g *Gate) OpenShare(ctx context.Context, who auth.Principal) (context.Context, *Share) {
	s := &Share{gate: g, principal: who.Name, request: g.requests.reservation(who.Name), response: g.responses.reservation(who.Name)}
	return context.WithValue(ctx, shareKey{}, s), s
}

// ShareOf returns the share that a context carries, or nil.
func ShareOf(ctx context.Context) *Share {
	s, _ := ctx.Value(shareKey{}).(*Share)
	return s
}

// Close gives back all that the request held.
func (s *Share) Close() {
	s.request.Release()
	s.response.Release()
}

// ReserveRequest waits for room for a request of that size, before it is read or built.
// Call it once. A request larger than a principal's share takes all of it.
func (s *Share) ReserveRequest(ctx context.Context, bytes int64) error {
	if s == nil {
		return nil
	}
	s.requestBytes.Store(bytes)
	err := s.request.grow(ctx, amount{bytes: min(bytes+requestOverhead, requestBytesEach)})
	return shareProblem(err, s.principal, "memory for requests")
}

// ShrinkRequest says that the request has turned out to have only that many bytes.
func (s *Share) ShrinkRequest(bytes int64) {
	if s != nil {
		s.request.Shrink(min(s.requestBytes.Swap(bytes), requestBytesEach) - min(bytes, requestBytesEach))
	}
}

// coverCommand charges what a parsed command holds beyond the bytes that it was sent as.
// It does not wait, since that memory is in use already.
func (s *Share) coverCommand(command shell.Command) error {
	if s == nil {
		return nil
	}
	if excess := CommandSize(command) - s.requestBytes.Load() - requestOverhead; excess > 0 && !s.request.TryGrow(excess) {
		return shareProblem(errOverShare, s.principal, "memory for requests")
	}
	return nil
}

// coverContent is [Share.coverCommand] for what was worked out of a request's content. A request that is decided again pays once.
func (s *Share) coverContent(bytes int64) error {
	if s == nil {
		return nil
	}
	if excess := bytes - max(s.contentBytes.Load(), requestOverhead); excess > 0 {
		if !s.request.TryGrow(excess) {
			return shareProblem(errOverShare, s.principal, "memory for requests")
		}
		s.contentBytes.Store(bytes)
	}
	return nil
}

// ReserveResponse waits for room for that many more bytes of the response, before they are read.
func (s *Share) ReserveResponse(ctx context.Context, bytes int64) error {
	if s == nil || bytes == 0 || s.responseBytes.Add(bytes) <= requestOverhead {
		return nil
	}
	return shareProblem(s.response.grow(ctx, amount{bytes: bytes}), s.principal, "memory for responses")
}

// Compute runs CPU-bound work, such as parsing the request, in one of the principal's
// turns. The work must not block, nor call the gate.
func (s *Share) Compute(ctx context.Context, work func() error) error {
	end, err := s.Turn(ctx)
	if err != nil {
		return err
	}
	defer end()
	return work()
}

// Compute is [Share.Compute] on the context's share, for work that has a result.
func Compute[T any](ctx context.Context, work func() (T, error)) (result T, err error) {
	err = ShareOf(ctx).Compute(ctx, func() (err error) {
		result, err = work()
		return err
	})
	return result, err
}

// Turn is [Share.Compute] for work that is not one function.
func (s *Share) Turn(ctx context.Context) (end func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	turn, err := s.gate.computeTurn(ctx, s.principal, s.requestBytes.Load())
	return turn.Release, err
}

// shareProblem turns a scheduler's refusal into the caller's response.
func shareProblem(err error, principal, resource string) error {
	switch {
	case errors.Is(err, errOverShare):
		return problem.New(http.StatusTooManyRequests, "share_exceeded",
			"%s is using all of its share of the gateway's %s; let some of its requests finish", principal, resource).Retry(1)
	case errors.Is(err, errNoRoom):
		return errOverloaded()
	}
	return err
}

func errOverloaded() *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "overloaded", "the gateway has no room for more work now").Retry(1)
}
