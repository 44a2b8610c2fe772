package jobs

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// mcpCopies is how many times over a byte of an MCP answer counts. Output is in
// both its text and its structured part, and the SDK encodes each level again.
const mcpCopies = 3

// ReserveAnswer waits until the caller's share has room for that many more bytes of its answer.
func (c Caller) ReserveAnswer(ctx context.Context, bytes int64) error {
	if c.Door == admission.DoorMCP {
		bytes *= mcpCopies
	}
	return admission.ShareOf(ctx).ReserveAnswer(ctx, bytes)
}

// answer counts a program's output and collected files against the caller's share as they arrive.
type answer struct {
	ctx     context.Context
	caller  Caller
	refusal atomic.Pointer[problem.Error]
}

func (a *answer) reserve(bytes int64) error {
	err := a.caller.ReserveAnswer(a.ctx, bytes)
	if err != nil && a.ctx.Err() == nil {
		a.refusal.Store(problem.From(err))
	}
	return err
}

// whyCut completes the detail of a result that was cancelled for lack of room.
func (a *answer) whyCut() string {
	if refusal := a.refusal.Load(); refusal != nil {
		return ": " + refusal.Detail
	}
	return ""
}

// output keeps one stream for the answer, and passes it on to next unless that is nil.
type output struct {
	answer *answer
	next   io.Writer
	kept   bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.answer.reserve(int64(len(p))); err != nil {
		return 0, err
	}
	o.kept.Write(p)
	if o.next == nil {
		return len(p), nil
	}
	return o.next.Write(p)
}
