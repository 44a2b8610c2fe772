package admission

import (
	"bufio"
	"context"
	"io"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// outputRecorder passes an output stream on to the caller as it is, and to the log masked.
type outputRecorder struct {
	caller io.Writer
	mask   maskWriter
	chunks chunkWriter
}

func (g *Grant) recordOutput(name string, caller io.Writer, secrets *matcher) *outputRecorder {
	o := &outputRecorder{caller: caller, chunks: chunkWriter{grant: g, name: name, previewLimit: previewBytes}}
	o.mask = maskWriter{matcher: secrets, next: &o.chunks}
	return o
}

func (o *outputRecorder) Write(p []byte) (int, error) {
	_, _ = o.mask.Write(p) // output is capped, so what the log cannot take now can wait for the outcome
	if o.caller == nil {
		return len(p), nil
	}
	return o.caller.Write(p)
}

func (o *outputRecorder) close() recordedStream {
	_ = o.mask.flush() // what is not committed goes with the outcome
	return o.chunks.close()
}

// inputRecorder yields streamed input only once it is durable.
type inputRecorder struct {
	source      io.Reader
	read, limit int64
	// fail stops the program, which must not take a refusal for the end of its input.
	fail   context.CancelCauseFunc
	chunks chunkWriter
}

// recordInput reads ahead, so that a fast stream has few commits.
func (g *Grant) recordInput(source io.Reader, fail context.CancelCauseFunc) (io.Reader, *chunkWriter) {
	in := &inputRecorder{
		source: source, limit: g.Spec().Program.Limits.TransferBytes, fail: fail,
		chunks: chunkWriter{grant: g, name: audit.PayloadStdin, input: true, previewLimit: previewBytes},
	}
	if !g.memory.TryGrow(chunkBytes) {
		return in, &in.chunks
	}
	return bufio.NewReaderSize(in, chunkBytes), &in.chunks
}

func (in *inputRecorder) Read(p []byte) (int, error) {
	n, err := in.source.Read(p)
	if n == 0 {
		return 0, err
	}
	var refusal error
	if in.read += int64(n); in.read > in.limit {
		refusal = problem.New(http.StatusRequestEntityTooLarge, "transfer_too_large", "standard input is longer than the %d bytes that policy allows", in.limit)
	} else {
		_, refusal = in.chunks.Write(p[:n])
	}
	if refusal != nil {
		in.fail(refusal)
		return 0, refusal
	}
	return n, err
}
