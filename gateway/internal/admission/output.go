package admission

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

const (
	// renewInterval is how often a followed stream that has reached its limit gets it anew, so that a server's log does not go silent for good.
	renewInterval = 30 * time.Second
	// cutBytesPerSecond is how fast one principal's programs together may write past their limits. The gateway hashes all of it.
	cutBytesPerSecond = 128 << 20
	cutBurstBytes     = 1 << 20
)

// outputRecorder passes an output stream on to the caller as it is, and to the log masked.
type outputRecorder struct {
	caller io.Writer
	mask   maskWriter
	chunks chunkWriter

	// The rest is only for output that is cut. The log's is masked first, so that no gap can hide a value from the mask.
	mu               sync.Mutex
	forCaller, toLog *cutter
	digest           hash.Hash
	size             int64
	// followed says that the limit is renewed.
	followed, closed bool
	renewal          *time.Timer
}

func (g *Grant) recordOutput(name string, caller io.Writer, secrets *matcher, followed bool) *outputRecorder {
	if caller == nil {
		caller = io.Discard
	}
	o := &outputRecorder{caller: caller, followed: followed, chunks: chunkWriter{grant: g, name: name, previewLimit: audit.PreviewBytes}}
	// Output is capped, so what the log cannot take now can wait for the outcome.
	o.mask = maskWriter{matcher: secrets, next: iofunc.Writer(func(p []byte) (int, error) {
		_, _ = o.chunks.Write(p)
		return len(p), nil
	})}
	if limits := g.Spec().Program.Limits; limits.CutOutput {
		cut := func(next io.Writer) *cutter {
			return &cutter{next: next, limit: limits.OutputBytes, reserve: g.memory.TryGrow}
		}
		o.forCaller, o.toLog, o.digest = cut(o.caller), cut(o.mask.next), sha256.New()
		o.caller, o.mask.next = o.forCaller, o.toLog
	}
	return o
}

func (o *outputRecorder) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, _ = o.mask.Write(p) // its writer takes everything
	n, err := o.caller.Write(p)
	if o.digest == nil {
		return n, err
	}
	o.digest.Write(p)
	if o.size += int64(len(p)); o.forCaller.held > 0 {
		g := o.chunks.grant
		_ = g.claim.account.cutOutput.WaitN(context.Background(), min(len(p), cutBurstBytes)) // it fails only past the burst
		if o.followed && o.renewal == nil {
			o.renewal = time.AfterFunc(renewInterval, o.renew)
		}
	}
	return n, err
}

// renew ends the gap, if the log has room for more and has had every byte that the caller has.
func (o *outputRecorder) renew() {
	g := o.chunks.grant
	room := g.gate.CheckLogBudget(context.Background(), g.eval.who.Principal, o.toLog.limit) == nil
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed:
	case !room || len(o.mask.held) > 0 || o.chunks.failing():
		o.renewal.Reset(renewInterval / 10)
	default:
		_, _ = o.toLog.flush(""), o.forCaller.flush("") // a caller that fails does so at the next write too
		o.renewal = nil
	}
}

// close also describes the whole stream for the caller and for the log, if a part of it was left out.
func (o *outputRecorder) close() (stream recordedStream, forCaller, forLog *client.Cut) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.mask.flush() // its writer takes everything
	if o.closed = true; o.renewal != nil {
		o.renewal.Stop()
	}
	if o.digest != nil {
		sum := fmt.Sprintf("%x", o.digest.Sum(nil))
		forCaller = o.endCut(o.forCaller, sum)
		if o.mask.masked {
			sum = "" // a short value could be guessed from it
		}
		forLog = o.endCut(o.toLog, sum)
	}
	return o.chunks.close(), forCaller, forLog
}

func (o *outputRecorder) endCut(c *cutter, sum string) *client.Cut {
	whole := fmt.Sprintf("; the whole has %d bytes", o.size)
	if sum != "" {
		whole += ", sha256 " + sum
	}
	if _ = c.flush(whole); c.omitted == 0 { // a caller that cannot take the end has left
		return nil
	}
	return &client.Cut{SizeBytes: o.size, OmittedBytes: c.omitted, SHA256: sum}
}
