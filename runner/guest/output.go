package guest

import (
	"fmt"
	"io"

	"github.com/sallyport-dev/sallyport/runner"
)

// maxLateBytes is more than a program's pipes can hold when it ends. What an uncapped output gets beyond
// that is dropped, so that a guest cannot keep a run open by feeding its writer, whose time is not counted.
const maxLateBytes = 16 << 20

// output is stdout, stderr or a cell's displays.
type output struct {
	name string
	to   io.Writer
	// limit does not apply if uncapped is set. used then counts only what came after the program's end.
	limit, used int64
	uncapped    bool
}

func (r *run) outputs() (stdout, stderr, displays *output) {
	l := r.program.Limits
	return &output{name: "stdout", to: r.io.Stdout, limit: l.OutputBytes, uncapped: l.CutOutput},
		&output{name: "stderr", to: r.io.Stderr, limit: l.OutputBytes, uncapped: l.CutOutput},
		&output{name: "what the cell displayed", to: r.io.Displays, limit: max(l.CollectBytes, 0)}
}

func (r *run) write(o *output, data []byte) {
	if o.uncapped {
		select {
		case <-r.stream.Flagged():
			if o.used += int64(len(data)); o.used > maxLateBytes {
				return
			}
		default:
		}
	} else {
		if left := o.limit - o.used; int64(len(data)) > left {
			data = data[:left]
			r.stop(runner.StatusOutputLimit, fmt.Sprintf("%s passed its limit of %d bytes", o.name, o.limit))
		}
		o.used += int64(len(data))
	}
	if len(data) == 0 || o.to == nil {
		return
	}
	r.callUntimed(func() {
		if _, err := o.to.Write(data); err != nil {
			o.to = nil
			r.stop(runner.StatusCancelled, detailUndelivered)
		}
	})
}
