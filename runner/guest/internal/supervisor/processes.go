//go:build linux && (amd64 || arm64)

package supervisor

import (
	"os"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Every process of a job has the job's id as its limit on resident memory, which Linux ignores. The limit is inherited
// through fork, exec and setsid, and the seccomp filter refuses to change it, so no descendant can leave the job.
const (
	jobIDResource = unix.RLIMIT_RSS
	firstJobID    = 1 << 62
)

// job is a program and its descendants.
type job struct {
	jobID uint64
	pid   int
	// file is what was executed.
	file   string
	report *pipe
	// startupCPU is what was counted before the program was handed over. It is not charged.
	startupCPU time.Duration
	// exited is closed when the first process has ended.
	exited chan struct{}

	// These are guarded by processes.mu.
	reaped    bool
	status    unix.WaitStatus
	cpu       time.Duration // of the processes that the supervisor has reaped
	peakBytes int64
}

// processes starts, reaps and kills. Its lock keeps a process id from being
// freed while it is in use, and bounds the threads that these calls take to one.
type processes struct {
	filter   []unix.SockFilter
	oomScore oomScore

	mu      sync.Mutex
	jobs    map[uint64]*job
	started uint64
}

func numberedEntries(folder string) ([]int, error) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	var numbers []int
	for _, name := range names {
		if name[0] <= '9' {
			if n, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	return numbers, err
}

// ending returns the first process's exit code, or else its signal, once it has been reaped.
func (j *job) ending() (code, signal int64) {
	if j.status.Signaled() {
		return 0, int64(j.status.Signal())
	}
	return int64(j.status.ExitStatus()), 0
}

func (j *job) owns(jobID uint64) bool { return jobID == j.jobID }

// anyJob leaves out the supervisor, and whatever the engine itself has started.
func anyJob(jobID uint64) bool { return firstJobID < jobID && jobID < 2*firstJobID-1 }

// members returns the processes whose job id matches, dead ones included, and
// whether any other job has some.
func members(match func(jobID uint64) bool) (pids []int, others bool) {
	all, _ := numberedEntries("/proc") // on an error, those that were read
	for _, pid := range all {
		if jobID := jobIDOf(pid); match(jobID) {
			pids = append(pids, pid)
		} else if anyJob(jobID) {
			others = true
		}
	}
	return pids, others
}

// changedChild makes a waitid call that does not wait, and returns the child's id or 0.
func changedChild(kind, id, options int) int {
	var info struct { // the kernel's siginfo
		_   [4]int32
		pid int32
		_   [27]int32
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_WAITID, uintptr(kind), uintptr(id), uintptr(unsafe.Pointer(&info)), uintptr(options|unix.WNOHANG), 0, 0)
	return int(info.pid)
}

// reapOne charges a dead child, orphans included, to its job. It returns false if there is none.
func (ps *processes) reapOne() bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	pid := changedChild(unix.P_ALL, 0, unix.WEXITED|unix.WNOWAIT)
	if pid == 0 {
		return false
	}
	owner, charged := ps.jobs[jobIDOf(pid)], chargedCPU(pid)
	for _, j := range ps.jobs {
		if j.pid == pid && !j.reaped { // it may have died before it got its job id
			owner = j
		}
	}
	var status unix.WaitStatus
	var usage unix.Rusage
	if got, _ := unix.Wait4(pid, &status, unix.WNOHANG, &usage); got != pid || owner == nil {
		return true
	}
	owner.cpu += max(charged, cpuOf(&usage))
	owner.peakBytes = max(owner.peakBytes, usage.Maxrss<<10)
	if owner.pid == pid && !owner.reaped {
		owner.reaped, owner.status = true, status
		close(owner.exited)
	}
	return true
}

func (ps *processes) signal(j *job, sig unix.Signal) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if !j.reaped {
		_ = unix.Kill(j.pid, sig) // an unknown signal does nothing
	}
}

func (ps *processes) signalMainThread(j *job, sig unix.Signal) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if !j.reaped {
		_ = unix.Tgkill(j.pid, j.pid, sig) // the thread may have ended
	}
}

// signalGroup signals the job's first process and those in its group, as a terminal would.
func (ps *processes) signalGroup(j *job, sig unix.Signal) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if !j.reaped {
		_ = unix.Kill(-j.pid, sig) // an unknown signal does nothing
	}
}

// kill ends every process that the job has now.
func (ps *processes) kill(j *job) {
	ps.mu.Lock()
	if !j.reaped { // most processes are in this group, and would otherwise compete with the search
		_ = unix.Kill(-j.pid, unix.SIGKILL)
		_ = unix.Kill(j.pid, unix.SIGKILL)
	}
	ps.mu.Unlock()
	ps.killEvery(j.owns)
}

// killEvery searches until it finds nothing new, and reports whether it found any. Nothing is
// reaped meanwhile, so a process that forks and exits to stay ahead runs out of process ids.
func (ps *processes) killEvery(match func(jobID uint64) bool) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	killed := map[int]bool{}
	for before := -1; before < len(killed); {
		before = len(killed)
		pids, _ := members(match)
		for _, pid := range pids {
			if !killed[pid] {
				killed[pid] = true
				// gVisor lets a fork finish after its caller was killed, unless it then meets this limit.
				_ = prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{}, nil)
				_ = unix.Kill(-pid, unix.SIGKILL) // a group never spans two jobs, as each has its own sessions
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
	return len(killed) > 0
}

// drain waits a few seconds for killed processes to give back their memory and ids.
// It goes on killing, for a child whose fork was already past the limit.
func (ps *processes) drain(match func(jobID uint64) bool) {
	for pause := time.Millisecond; ps.killEvery(match) && pause < 2*time.Second; pause *= 2 {
		time.Sleep(pause)
	}
}

// setLimit sets a resource limit on every process that the job has now.
func (ps *processes) setLimit(j *job, resource int, limit unix.Rlimit) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	pids, _ := members(j.owns)
	for _, pid := range pids {
		_ = prlimit(pid, resource, &limit, nil) // it may have ended, or have a lower limit of its own
	}
}

// forget stops the accounting for a job, after which its fields do not change.
func (ps *processes) forget(j *job) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.jobs, j.jobID)
}
