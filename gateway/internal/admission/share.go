package admission

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// The limits count bytes as they are sent. The gateway holds two or three copies of each.
const (
	requestBytesEach, requestBytesTotal     = 16 << 20, 40 << 20
	answerBytesEach, answerBytesTotal       = 16 << 20, 40 << 20
	recordingBytesEach, recordingBytesTotal = 24 << 20, 64 << 20
	// headroomBytes of each total are for the principals that hold at most lightBytes.
	headroomBytes, lightBytes = 8 << 20, 2 << 20
	// answerOverdrafts is how many answers may pass the limits, so that the oldest can always finish.
	answerOverdrafts = 4
	// requestOverhead is charged for a request besides its body. It covers an answer of that size.
	requestOverhead = 16 << 10
	// shareQueue is how many requests may wait for one resource, each for at most shareWait.
	shareQueue = 2048
	shareWait  = 20 * time.Second
)

// resources are the gateway's own memory, as it is divided among principals.
// Requests and answers are separate, so that a request never waits for what it holds itself.
type resources struct {
	requests, answers, recording *scheduler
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
		answers:   bytes(answerBytesEach, answerBytesTotal, answerOverdrafts),
		recording: bytes(recordingBytesEach, recordingBytesTotal, 0),
	}
}

// Share is what one request holds of its principal's share of the gateway's memory.
// A nil Share, which the gateway's own work has, limits nothing.
type Share struct {
	gate                      *Gate
	principal                 string
	request, answer           *Reservation
	requestBytes, answerBytes atomic.Int64
}

type shareKey struct{}

// OpenShare returns an empty share for one request, and a context that carries it.
// A door closes it when the answer has been written.
func (g *Gate) OpenShare(ctx context.Context, who auth.Principal) (context.Context, *Share) {
	s := &Share{gate: g, principal: who.Name, request: g.requests.reservation(who.Name), answer: g.answers.reservation(who.Name)}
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
	s.answer.Release()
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
func (s *Share) coverCommand(command policies.Command) error {
	if s == nil {
		return nil
	}
	if excess := commandSize(command) - s.requestBytes.Load() - requestOverhead; excess > 0 && !s.request.TryGrow(excess) {
		return shareProblem(errOverShare, s.principal, "memory for requests")
	}
	return nil
}

// ReserveAnswer waits for room for that many more bytes of the answer, before they are read.
func (s *Share) ReserveAnswer(ctx context.Context, bytes int64) error {
	if s == nil || bytes == 0 || s.answerBytes.Add(bytes) <= requestOverhead {
		return nil
	}
	return shareProblem(s.answer.grow(ctx, amount{bytes: bytes}), s.principal, "memory for answers")
}

// Compute does work that keeps a core busy, such as parsing the request, in the
// principal's turn. The work must not wait for anything, nor call the gate.
func (s *Share) Compute(ctx context.Context, work func() error) error {
	end, err := s.Turn(ctx)
	if err != nil {
		return err
	}
	defer end()
	return work()
}

// Turn is [Share.Compute] for work that is not one function.
func (s *Share) Turn(ctx context.Context) (end func(), err error) {
	if s == nil {
		return func() {}, nil
	}
	turn, err := s.gate.computeTurn(ctx, s.principal, s.requestBytes.Load())
	return turn.Release, err
}

// shareProblem turns a scheduler's refusal into the caller's answer.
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

// elementBytes is roughly what one file, call or entry costs in a policy input, besides its text.
const elementBytes = 128

// size estimates the bytes that deciding and recording a request work through.
func (r *Request) size() int64 {
	size := len(r.Script) + len(r.Stdin)
	for path, content := range r.Files {
		size += elementBytes + len(path) + len(content)
	}
	for _, arg := range r.Facts.Program.Args {
		size += elementBytes/4 + len(arg)
	}
	if r.Transfer != nil {
		for _, entry := range r.Transfer.Entries {
			size += elementBytes + len(entry.Path) + len(entry.Link)
		}
	}
	return int64(size) + commandSize(r.Command)
}

func commandSize(command policies.Command) int64 {
	size := elementBytes * (len(command.Calls) + len(command.Redirections))
	for _, call := range command.Calls {
		for _, arg := range call.Args {
			size += elementBytes/8 + len(arg)
		}
	}
	return int64(size)
}
