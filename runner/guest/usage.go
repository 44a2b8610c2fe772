package guest

import (
	"time"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// sigkill is Linux's number, whatever system the gateway runs on.
const sigkill = 9

// Usage is what the host's kernel has counted for a container since its start.
type Usage struct {
	CPUTime         time.Duration
	PeakMemoryBytes int64
	MemoryKills     int64
	// Opaque says that the container has a kernel of its own, whose programs' memory the host cannot tell apart.
	Opaque bool
}

// Meter is a [Host] that reads the container's cgroup, from outside and at almost no cost.
// Its figures replace the guest's, wherever they can be told from those of the container's other programs.
type Meter interface {
	// Usage returns the last reading also with an error.
	Usage() (Usage, error)
}

// metering is the state of a container as one of its programs starts.
type metering struct {
	meter  Meter
	before Usage
	// number counts the container's programs, up to this one. alone says that no other is running.
	number int64
	alone  bool
}

// startMetering returns nil if the host is no [Meter].
func (c *client) startMetering() *metering {
	meter, ok := c.host.(Meter)
	if !ok {
		return nil
	}
	before, _ := meter.Usage() // it fails only once the container is gone
	return &metering{meter: meter, before: before, number: c.programs.Add(1), alone: len(c.runs) == 1}
}

// correctUsage replaces what the guest reported, or could not report, by what the host counted.
func (r *run) correctUsage(exit *wire.Exit) {
	m := r.metering
	if m == nil {
		return
	}
	now, _ := m.meter.Usage()
	alone := m.alone && r.client.programs.Load() == m.number
	if alone {
		exit.CPUMicros = (now.CPUTime - m.before.CPUTime).Microseconds()
	}
	if now.Opaque {
		return
	}
	// The peak is that of the container's whole life, so it may be an earlier program's.
	if alone && (m.number == 1 || now.PeakMemoryBytes > m.before.PeakMemoryBytes) {
		exit.PeakBytes = now.PeakMemoryBytes
	}
	// A shell reports the kill of its child as 128 plus the signal.
	killed := (exit.Signal == sigkill || exit.Code == 128+sigkill) && !exit.CPULimit && !exit.TimedOut
	exit.OutOfMemory = (exit.OutOfMemory || killed) && now.MemoryKills > m.before.MemoryKills
}
