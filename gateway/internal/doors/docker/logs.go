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
	begun, shown [stderr + 1]bool
}

// render writes in pieces, since short lines grow fortyfold with their frames and times.
func (v *logView) render(w io.Writer, c chunk) (err error) {
	if !v.wants(c.stream) {
		return nil
	}
	var frames []byte
	for line := range bytes.Lines(c.data) {
		starts := !v.begun[c.stream]
		v.begun[c.stream] = line[len(line)-1] != '\n'
		if starts {
			inPeriod := !c.at.Before(v.since) && (v.until.IsZero() || !c.at.After(v.until))
			if inPeriod {
				v.lines++
			}
			v.shown[c.stream] = inPeriod && v.lines > v.skip
		}
		if !v.shown[c.stream] {
			continue
		}
		if starts && v.stamps {
			line = slices.Concat([]byte(c.at.UTC().Format(stampLayout)+" "), line)
		}
		if frames = v.frame(frames, c.stream, line); len(frames) >= chunkBytes {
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
func (v *logView) keepLast(ctx context.Context, lines int, output *cursor) {
	counter := *v
	counter.skip = math.MaxInt
	// If output is dropped meanwhile, the real read says so.
	_ = output.preview().read(ctx, func(c chunk) error { return counter.render(io.Discard, c) })
	v.skip = counter.lines - lines
}

func (d *Door) logs(k *call) error {
	o := k.container.order
	if o.logDriver == "none" {
		return problem.New(http.StatusNotImplemented, "logs_off", "the container was created with --log-driver none, so its logs cannot be read")
	}
	view := &logView{framing: framing{tty: o.tty, stdout: k.flag("stdout"), stderr: k.flag("stderr")}, stamps: k.flag("timestamps")}
	if !view.stdout && !view.stderr {
		return problem.Invalid("stdout and stderr", "ask for at least one")
	}
	var sinceErr, untilErr error
	view.since, sinceErr = k.moment("since")
	view.until, untilErr = k.moment("until")
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return err
	}
	ctx, end, err := d.beginStream(k.ctx, k, o.tty)
	if err != nil {
		return err
	}
	defer end()
	_, output, err := k.container.watch(true, func(status string) bool { return k.flag("follow") && status == statusRunning })
	if err != nil {
		return err
	}
	defer output.close()
	// As in Docker, a tail that is not a count means all.
	if tail, err := k.number("tail", -1); err == nil && tail >= 0 {
		view.keepLast(ctx, tail, output)
	}
	if view.write(ctx, k.openStream(view.mediaType()), output, d.Now()) != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func (v *logView) write(ctx context.Context, w io.Writer, output *cursor, now time.Time) error {
	deliver := func(c chunk) error { return v.render(w, c) }
	if v.until.IsZero() {
		return output.read(ctx, deliver)
	}
	period, cancel := context.WithTimeout(ctx, v.until.Sub(now))
	defer cancel()
	if err := output.read(period, deliver); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

// moment reads seconds since 1970, with or without a fraction. 0 is no time.
func (k *call) moment(name string) (time.Time, error) {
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
