//go:build linux && (amd64 || arm64)

package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// A shell's exit codes for a command that does not start.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// notRunnable is a fault of the command rather than of the sandbox.
type notRunnable struct {
	code    int64
	message string
}

func (e *notRunnable) Error() string { return e.message }

// lookPath finds a command as a shell does. If the only match cannot be
// executed it is returned, so that exec says why.
func lookPath(p *wire.Program) (string, error) {
	name := p.Args[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	folders := defaultPath
	if i := slices.IndexFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, "PATH=") }); i >= 0 {
		folders = strings.TrimPrefix(p.Env[i], "PATH=")
	}
	var fallback string
	for folder := range strings.SplitSeq(folders, ":") {
		file := path.Join(folder, name)
		if !path.IsAbs(file) {
			file = path.Join(p.WorkDir, file)
		}
		var st unix.Stat_t
		if unix.Stat(file, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(file, unix.X_OK) == nil {
			return file, nil
		}
		fallback = cmp.Or(fallback, file)
	}
	if fallback == "" {
		return "", &notRunnable{exitNotFound, name + ": command not found"}
	}
	return fallback, nil
}

// limitsOf returns a program's limits by resource, for a process that has used startupCPU.
// A limit of 0 is left for later.
func limitsOf(p *wire.Program, startupCPU time.Duration) map[int]unix.Rlimit {
	limits := map[int]unix.Rlimit{unix.RLIMIT_CORE: {}}
	if p.CPUTimeMS > 0 && !p.HostCPU {
		limits[unix.RLIMIT_CPU] = cpuRlimit(wire.Milliseconds(p.CPUTimeMS) + startupCPU)
	}
	if p.OpenFiles > 0 {
		limits[unix.RLIMIT_NOFILE] = capRlimit(unix.RLIMIT_NOFILE, uint64(p.OpenFiles), uint64(p.OpenFiles))
	}
	return limits
}

func cpuRlimit(limit time.Duration) unix.Rlimit {
	seconds := uint64((limit + time.Second - 1) / time.Second)
	return capRlimit(unix.RLIMIT_CPU, seconds, seconds+1)
}

// capRlimit stays within the container's own limit, which cannot be raised.
func capRlimit(resource int, soft, hard uint64) unix.Rlimit {
	ours := unix.Rlimit{Max: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &ours) // cannot fail
	return unix.Rlimit{Cur: min(soft, ours.Max), Max: min(hard, ours.Max)}
}

// planExec lays out the start of a program in a session of its own.
func planExec(p *wire.Program, who *account, file string, streams *stdio, jobID uint64, filter []unix.SockFilter) *execPlan {
	r := &execPlan{}
	r.add(unix.SYS_SETSID)
	for number, fd := range streams.child {
		r.add(unix.SYS_DUP3, uintptr(fd), uintptr(number))
	}
	if streams.terminal() {
		r.add(unix.SYS_IOCTL, 0, unix.TIOCSCTTY)
	}
	limits := limitsOf(p, 0)
	limits[jobIDResource] = unix.Rlimit{Cur: jobID, Max: jobID}
	for resource, limit := range limits {
		r.add(unix.SYS_PRLIMIT64, 0, uintptr(resource), pin(r, &limit))
	}
	r.add(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	r.add(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		pin(r, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	who.planSwitch(r)
	r.add(unix.SYS_CHDIR, r.cString(p.WorkDir))
	for _, sig := range handledSignals() {
		r.add(unix.SYS_RT_SIGACTION, uintptr(sig), pin(r, new(sigaction)), 0, sigsetSize)
	}
	r.add(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, pin(r, new(uint64)), 0, sigsetSize)
	r.add(unix.SYS_EXECVE, r.cString(file), r.cStrings(p.Args), r.cStrings(p.Env))
	return r
}

// start forks a program with the child's ends of streams.
func (ps *processes) start(p *wire.Program, who *account, streams *stdio) (*job, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	defer streams.closeChild()
	file, err := lookPath(p)
	if err != nil {
		return nil, err
	}
	ps.started++
	j := &job{jobID: firstJobID + ps.started, file: file, exited: make(chan struct{})}
	r := planExec(p, who, file, streams, j.jobID, ps.filter)
	if j.report, err = streams.addPipe(false); err != nil {
		return nil, err
	}
	r.report = uintptr(streams.child[len(streams.child)-1])
	ps.oomScore.raise()
	j.pid, err = r.fork()
	ps.oomScore.restore()
	if err != nil {
		return nil, errors.Join(wire.FailedBusy, err, j.report.Close())
	}
	ps.jobs[j.jobID] = j
	return j, nil
}

// awaitExec returns once the child has become the program, or has died.
func (j *job) awaitExec(p *wire.Program) error {
	defer j.report.Close()
	var failure syscallFailure
	if _, err := io.ReadFull(j.report, unsafe.Slice((*byte)(unsafe.Pointer(&failure)), unsafe.Sizeof(failure))); err != nil {
		return nil
	}
	errno := unix.Errno(failure.errno)
	switch {
	case failure.call == unix.SYS_CHDIR:
		return &notRunnable{exitCannotRun, fmt.Sprintf("cannot work in %s: %v", p.WorkDir, errno)}
	case failure.call == unix.SYS_SETGROUPS || failure.call == unix.SYS_SETRESGID || failure.call == unix.SYS_SETRESUID:
		return &notRunnable{exitCannotRun, fmt.Sprintf("cannot become the user %s: %v", p.User, errno)}
	case failure.call != unix.SYS_EXECVE:
		return wire.FailedOther
	case errno == unix.ENOENT:
		return &notRunnable{exitNotFound, fmt.Sprintf("%s: %v", p.Args[0], errno)}
	case errno == unix.EACCES && mountedNoexec(p.WorkDir, j.file):
		return &notRunnable{exitCannotRun, fmt.Sprintf("%s: %v: its folder is mounted noexec", p.Args[0], errno)}
	}
	return &notRunnable{exitCannotRun, fmt.Sprintf("%s: %v", p.Args[0], errno)}
}

// mountedNoexec reports whether file is a regular file on a mount from which nothing can be executed.
func mountedNoexec(workDir, file string) bool {
	if !path.IsAbs(file) {
		file = workDir + "/" + file
	}
	var st unix.Stat_t
	var system unix.Statfs_t
	return unix.Stat(file, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG &&
		unix.Statfs(file, &system) == nil && system.Flags&unix.ST_NOEXEC != 0
}
