package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// stampLayout is the fixed width in which Docker writes a line's time.
const stampLayout = "2006-01-02T15:04:05.000000000Z07:00"

// logView writes a buffer's chunks as "docker logs" shows them: a frame to a line.
type logView struct {
	framing
	since, until time.Time
	stamps       bool
	// skip is how many more lines to leave out; lines counts those that were in the period.
	skip, lines int
	// A line may span chunks. These say, for each stream, that one has begun and that it is shown.
	begun, shown [sandboxes.Stderr + 1]bool
}

// render writes in pieces, since short lines grow fortyfold with their frames and times.
func (v *logView) render(w io.Writer, c sandboxes.Chunk) (err error) {
	if !v.wants(c.Stream) {
		return nil
	}
	var frames []byte
	for line := range bytes.Lines(c.Data) {
		starts := !v.begun[c.Stream]
		v.begun[c.Stream] = line[len(line)-1] != '\n'
		if starts {
			inPeriod := !c.At.Before(v.since) && (v.until.IsZero() || !c.At.After(v.until))
			if inPeriod {
				v.lines++
			}
			v.shown[c.Stream] = inPeriod && v.lines > v.skip
		}
		if !v.shown[c.Stream] {
			continue
		}
		if starts && v.stamps {
			line = slices.Concat([]byte(c.At.UTC().Format(stampLayout)+" "), line)
		}
		if frames = v.frame(frames, c.Stream, line); len(frames) >= sandboxes.ChunkBytes {
			if _, err := w.Write(frames); err != nil {
				return err
			}
			frames = frames[:0]
		}
	}
	if len(frames) > 0 {
		_, err = w.Write(frames)
	}
	return err
}

// keepLast leaves out all but the last lines of what is past.
func (v *logView) keepLast(ctx context.Context, lines int, output *sandboxes.Cursor) {
	counter := *v
	counter.skip = math.MaxInt
	// If output is dropped meanwhile, the real read says so.
	_ = output.Peek().Read(ctx, func(c sandboxes.Chunk) error { return counter.render(io.Discard, c) })
	v.skip = counter.lines - lines
}

func logs(k *call) error {
	r := settingsOf(k.sandbox)
	if r.logDriver == "none" {
		return problem.New(http.StatusNotImplemented, "logs_off", "the container was created with --log-driver none, so its logs cannot be read")
	}
	view := &logView{framing: framing{tty: r.tty, stdout: k.flag("stdout"), stderr: k.flag("stderr")}, stamps: k.flag("timestamps")}
	if !view.stdout && !view.stderr {
		return problem.Invalid("stdout and stderr", "ask for at least one")
	}
	var sinceErr, untilErr error
	view.since, sinceErr = k.timestamp("since")
	view.until, untilErr = k.timestamp("until")
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return err
	}
	ctx, stream, err := k.openStream(k.ctx, r.tty)
	if err != nil {
		return err
	}
	defer stream.Close()
	_, output, err := k.sandbox.Output(true, func(status string) bool { return k.flag("follow") && status == sandboxes.StatusRunning })
	if err != nil {
		return err
	}
	defer output.Close()
	// As in Docker, a tail that is not a count means all.
	if tail, err := k.number("tail", -1); err == nil && tail >= 0 {
		view.keepLast(ctx, tail, output)
	}
	if view.write(ctx, k.beginResponse(view.mediaType()), output) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (v *logView) write(ctx context.Context, w io.Writer, output *sandboxes.Cursor) error {
	deliver := func(c sandboxes.Chunk) error { return v.render(w, c) }
	if v.until.IsZero() {
		return output.Read(ctx, deliver)
	}
	period, cancel := context.WithDeadline(ctx, v.until)
	defer cancel()
	if err := output.Read(period, deliver); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// timestamp reads seconds since 1970, with or without a fraction. 0 is no time.
func (k *call) timestamp(name string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(cmp.Or(k.QueryParam(name), "0"), ".")
	seconds, err := strconv.ParseInt(whole, 10, 40)
	nanos, fractionErr := strconv.ParseUint((fraction + "000000000")[:9], 10, 32)
	switch {
	case err != nil || fractionErr != nil:
		return time.Time{}, problem.Invalid("--"+name, "want seconds since 1970")
	case seconds == 0 && nanos == 0:
		return time.Time{}, nil
	}
	return time.Unix(seconds, int64(nanos)), nil
}
