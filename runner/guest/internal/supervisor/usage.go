//go:build linux && (amd64 || arm64)

package supervisor

import (
	"path"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"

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
	stat, ok := parseStat(readProc(pid, "stat"))
	if !ok {
		return 0
	}
	return max(stat.cpu, chargedCPU(pid)) + stat.childrenCPU
}

// cgroup reads the container's counters, of version 1 or 2. gVisor has at most the one for CPU time.
type cgroup struct {
	oomKills, cpu, memory counter
}

// counter is a number in an open file, after key if there is one.
type counter struct {
	fd   int
	key  string
	unit int64
}

func openCgroup(root string) cgroup {
	open := func(name, key string, unit int64, otherwise counter) counter {
		fd, err := unix.Open(path.Join(root, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return otherwise
		}
		return counter{fd, key, unit}
	}
	return cgroup{
		oomKills: open("memory.events", "oom_kill", 1, open("memory/memory.oom_control", "oom_kill", 1, counter{})),
		cpu:      open("cpu.stat", "usage_usec", int64(time.Microsecond), open("cpuacct/cpuacct.usage", "", 1, counter{})),
		memory:   open("memory.current", "", 1, open("memory/memory.usage_in_bytes", "", 1, counter{})),
	}
}

// read returns 0 if the counter cannot be seen.
func (c counter) read() int64 {
	if c.unit == 0 {
		return 0
	}
	var buffer [1024]byte
	n, _ := unix.Pread(c.fd, buffer[:], 0)
	return numberAfter(string(buffer[:max(n, 0)]), c.key) * c.unit
}

// numberAfter returns the number that follows key, or with no key the first word, or else 0.
func numberAfter(text, key string) int64 {
	previous := ""
	for word := range strings.FieldsSeq(text) {
		if previous == key {
			value, _ := strconv.ParseInt(word, 10, 64)
			return value
		}
		previous = word
	}
	return 0
}
