//go:build linux && (amd64 || arm64)

package supervisor

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	lastSignal = 64
	sigsetSize = 8
	umask      = 0o022
)

// sigaction is the kernel's structure. Its zero value is the default action.
type sigaction [4]uint64

// handledSignals keep Go's handlers, which do nothing harmful.
func handledSignals() []unix.Signal { return []unix.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGPIPE} }

// becomeInit protects this process from its children, and starts to reap them.
func becomeInit() (*processes, error) {
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(50)
	unix.Umask(umask)
	p := &processes{jobs: map[uint64]*job{}}
	p.oomScore = openOOMScore() // before PR_SET_DUMPABLE makes root the owner of /proc/self
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming non-dumpable: %w", err)
	}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	if err := dropSignalHandlers(); err != nil {
		return nil, fmt.Errorf("resetting signals: %w", err)
	}
	threads, err := makeThreads(int(runner.DefaultOverhead(runner.IsolationContainer).PIDs))
	if err != nil {
		return nil, fmt.Errorf("counting threads: %w", err)
	}
	// In a Pod, the process that holds the gateway's connection came before these threads.
	present, _ := numberedEntries("/proc")
	p.filter = childFilter(uint32(slices.Max(threads)), len(present) > 1)
	go func() {
		for range exits {
			for p.reapOne() {
			}
		}
	}()
	return p, nil
}

// dropSignalHandlers restores the default actions, which the kernel never
// takes for PID 1. Go's handlers would exit, even for an ignored signal if it
// looks like a fault.
func dropSignalHandlers() error {
	var action sigaction
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if sig == unix.SIGKILL || sig == unix.SIGSTOP || slices.Contains(handledSignals(), sig) {
			continue
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, sigsetSize, 0, 0)
		if errno != 0 {
			return errno
		}
	}
	return nil
}

// makeThreads leaves the runtime with idle threads, and returns the ids of all.
// Go aborts if it cannot make one, and a program may use up every process id.
func makeThreads(want int) ([]int, error) {
	const folder = "/proc/self/task"
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	runtime.Gosched() // the goroutine that waits for signals takes its thread now
	release, locked := make(chan struct{}), make(chan struct{})
	var holders sync.WaitGroup
	for range want {
		// The call is raw because any other could itself cost a thread. The
		// folder has two links, and one more for each thread.
		var st unix.Stat_t
		_, _, _ = unix.RawSyscall(unix.SYS_FSTAT, uintptr(fd), uintptr(unsafe.Pointer(&st)), 0)
		if int(st.Nlink)-2 >= want {
			break
		}
		holders.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked <- struct{}{}
			<-release
		})
		<-locked
	}
	close(release)
	holders.Wait()
	// Until the threads have gone to sleep, the runtime would make another rather than use one.
	pause := unix.NsecToTimespec(int64(time.Millisecond))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), 0, 0)
	return numberedEntries(folder)
}

// oomScore makes children the first choice of the kernel's OOM killer. A child cannot set its own score before it is
// dumpable, and after that it is too late for what it forks, so it inherits the score from the supervisor.
type oomScore struct {
	fd     int
	normal []byte
}

func openOOMScore() oomScore {
	const name = "/proc/self/oom_score_adj"
	normal, _ := os.ReadFile(name)
	fd, _ := unix.Open(name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	return oomScore{fd, normal}
}

// Errors are ignored: without the score, a memory kill may end the whole
// sandbox, and is still reported.
func (o oomScore) raise()   { _, _ = unix.Write(o.fd, []byte("1000")) }
func (o oomScore) restore() { _, _ = unix.Write(o.fd, o.normal) }
