package guest

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// maxPID is Linux's own bound.
const maxPID = 1 << 22

var errTooManyProcesses = fmt.Errorf("the sandbox has more than %d processes", wire.MaxProcesses)

// Processes returns them in the order of their ids.
func (c *client) Processes(ctx context.Context) ([]runner.Process, error) {
	if err := c.requireVersion3(true); err != nil {
		return nil, err
	}
	k, err := c.begin(ctx, c.fileCalls, wire.KindProcesses, nil)
	if err != nil {
		return nil, err
	}
	defer k.close()
	defer k.deadline().Stop() // for the whole list, so that a slow trickle cannot keep the call open
	list := []runner.Process{}
	for last := int64(0); len(list) <= wire.MaxProcesses; {
		f, err := k.next()
		if err != nil {
			return nil, err
		}
		if f.Kind == wire.KindOK {
			return list, nil
		}
		var p wire.Process
		if err := c.decode(f, wire.KindProcess, &p); err != nil {
			return nil, err
		}
		if p.PID <= last || !possibleProcess(p) {
			return nil, c.violation("an impossible process")
		}
		last = p.PID
		list = append(list, runner.Process{
			PID: p.PID, ParentPID: p.ParentPID, UID: p.UID, State: p.State, Command: strings.ToValidUTF8(p.Command, "?"),
			CPUTime: time.Duration(p.CPUMicros) * time.Microsecond, ResidentBytes: p.ResidentBytes,
		})
	}
	return nil, errTooManyProcesses
}

func possibleProcess(p wire.Process) bool {
	isLetter := len(p.State) == 1 && 'a' <= p.State[0]|0x20 && p.State[0]|0x20 <= 'z'
	return isLetter && within(p.PID, maxPID) && within(p.ParentPID, maxPID) && within(p.UID, math.MaxUint32) &&
		within(p.CPUMicros, maxCPUMicros) && within(p.ResidentBytes, maxPeakBytes) &&
		len(p.Command) <= wire.MaxCommand && validText(p.Command)
}

func (c *client) Stats(ctx context.Context) (runner.Stats, error) {
	if err := c.requireVersion3(true); err != nil {
		return runner.Stats{}, err
	}
	var s wire.Stats
	if err := c.roundTrip(ctx, wire.KindStats, nil, wire.KindOK, &s); err != nil {
		return runner.Stats{}, err
	}
	if !within(s.CPUMicros, maxCPUMicros) || !within(s.MemoryBytes, maxPeakBytes) || !within(s.Processes, maxPID) {
		return runner.Stats{}, c.violation("impossible figures")
	}
	stats := runner.Stats{CPUTime: time.Duration(s.CPUMicros) * time.Microsecond, MemoryBytes: s.MemoryBytes, Processes: s.Processes}
	if meter, ok := c.host.(Meter); ok {
		usage, _ := meter.Usage() // the last reading will do
		stats.CPUTime = usage.CPUTime
	} else if counter := c.cpuCounter(); counter != nil {
		stats.CPUTime, _ = counter.CPUTime(ctx) // 0 if it cannot be read, since the guest's figure is too high
	}
	return stats, nil
}
