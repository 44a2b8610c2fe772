//go:build linux && (amd64 || arm64)

package supervisor

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

// gvisor makes up for what gVisor does differently from Linux. When false, its methods do nothing.
type gvisor bool

func detectGVisor() gvisor {
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	return gvisor(strings.Contains(unix.ByteSliceToString(name.Version[:]), "Sun Jan 10 15:06:54 PST 2016") ||
		strings.Contains(unix.ByteSliceToString(name.Release[:]), "gvisor"))
}

// sealStreams stops a program from opening them through /proc/1/fd, which
// gVisor allows even for a process that is not dumpable.
func (g gvisor) sealStreams() {
	for fd := 0; g && fd <= 2; fd++ {
		_ = unix.Fchmod(fd, 0) // a socket cannot be opened in any case
	}
}

// moveStream returns the descriptor to use in place of fd. No mode keeps root out, and writing to
// /proc/1/fd/1 is a common way to log in a container, so there the number leads to /dev/null instead.
func (g gvisor) moveStream(fd int) int {
	if !g || unix.Geteuid() != 0 {
		return fd
	}
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fd
	}
	defer unix.Close(null)
	moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fd
	}
	_ = unix.Dup3(null, fd, 0) // both are open
	return moved
}

// startupCPU returns what a waiting interpreter has been charged so far. gVisor counts a wait
// for the host's processors as CPU time, so on a busy host this alone can pass a program's limit.
func (g gvisor) startupCPU(pid int) time.Duration {
	if !g {
		return 0
	}
	return processCPU(pid)
}

// resized sends the signal that gVisor's terminals do not.
func (g gvisor) resized(terminal *pipe, leader int) {
	if !g {
		return
	}
	_ = terminal.control(func(fd int) error {
		if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && group > 1 {
			leader = int(group)
		}
		return unix.Kill(-leader, unix.SIGWINCH)
	})
}

// overMemory reports whether a program that failed had taken the sandbox past
// its memory limit. The host then kills the process that backs the program,
// and gVisor reports that as an ordinary exit.
func (g gvisor) overMemory(peakBytes int64) bool {
	const ours = 16 << 20 // the supervisor, and files that both figures count
	var info unix.Sysinfo_t
	if !g || unix.Sysinfo(&info) != nil {
		return false
	}
	free := int64(info.Freeram) * int64(info.Unit)
	return free-peakBytes < runner.DefaultOverhead(runner.IsolationGVisor).MemoryBytes-ours
}
