//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	clockTick = 10 * time.Millisecond // the unit of /proc/PID/stat

	// sampledClock is the kernel's number for one of a process's clocks.
	sampledClock = 0

	firstSampleDelay  = 100 * time.Millisecond
	minSampleInterval = 20 * time.Millisecond
	maxSampleInterval = 500 * time.Millisecond
)

// cpuMeter adds up the CPU time of a whole job, since the kernel's limit applies only to each process.
type cpuMeter struct {
	processes *processes
	job       *job
	container counter

	used time.Duration
	// At the last sample:
	alone   bool
	started uint64
	total   time.Duration
	// byContainer follows the container's counter while the job is alone in it.
	// That sees even children that nobody waited for.
	byContainer time.Duration
}

func (m *cpuMeter) sample() time.Duration {
	m.processes.mu.Lock()
	defer m.processes.mu.Unlock()
	pids, others := members(m.job.owns)
	byProcess := m.job.cpu
	for _, pid := range pids { // parents come first, so a child reaped meanwhile is not counted twice
		byProcess += processCPU(pid)
	}
	var ours unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &ours) // cannot fail
	total := time.Duration(m.container.read()) - cpuOf(&ours)
	if m.alone && !others && m.started == m.processes.started {
		m.byContainer += total - m.total
	} else {
		m.byContainer = max(m.byContainer, byProcess)
	}
	m.alone, m.started, m.total = !others, m.processes.started, total
	m.used = max(m.used, byProcess, m.byContainer)
	return m.used
}

// pause is about the least time in which the rest of the limit could be used up.
func (m *cpuMeter) pause(limit time.Duration) time.Duration {
	return min(max((limit-m.used)/time.Duration(runtime.NumCPU()), minSampleInterval), maxSampleInterval)
}

func cpuOf(usage *unix.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// chargedCPU reads the clock that the kernel compares with a process's limit.
// It is sampled, and can run ahead of the time that is reported elsewhere.
func chargedCPU(pid int) time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|sampledClock), &now) != nil {
		return 0
	}
	return time.Duration(now.Nano())
}

// processCPU returns the time of a process and of the children that it has waited for.
func processCPU(pid int) time.Duration {
	const utime = 11 // counted from the field after the name, which may hold anything
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < utime+4 {
		return 0
	}
	var times [4]time.Duration
	for i := range times {
		ticks, _ := strconv.ParseInt(string(fields[utime+i]), 10, 64)
		times[i] = time.Duration(ticks) * clockTick
	}
	return max(times[0]+times[1], chargedCPU(pid)) + times[2] + times[3]
}
