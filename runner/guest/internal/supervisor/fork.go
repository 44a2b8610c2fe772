//go:build linux && (amd64 || arm64)

package supervisor

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// execPlan is the list of system calls that a child makes between fork and exec.
//
// Package os/exec cannot set limits or a filter there, and doing it in a helper
// program would double the cost of a start and need threads at the process
// limit. The child has no Go runtime, so everything is laid out beforehand.
type execPlan struct {
	steps []step
	// pinned keeps on the heap, and alive, what the steps point to.
	pinned []unsafe.Pointer
	// report is where the child writes a syscallFailure. A successful exec closes it.
	report uintptr
}

type step struct {
	call uintptr
	args [4]uintptr
	// optional lets the plan go on if the call fails.
	optional bool
}

// syscallFailure says which of a child's calls failed.
type syscallFailure struct{ call, errno uintptr }

func (r *execPlan) add(call uintptr, args ...uintptr) {
	s := step{call: call}
	copy(s.args[:], args)
	r.steps = append(r.steps, s)
}

func (r *execPlan) try(call uintptr, args ...uintptr) {
	r.add(call, args...)
	r.steps[len(r.steps)-1].optional = true
}

func pin[T any](r *execPlan, value *T) uintptr {
	r.pinned = append(r.pinned, unsafe.Pointer(value))
	return uintptr(unsafe.Pointer(value))
}

func (r *execPlan) cString(s string) uintptr { return pin(r, &append([]byte(s), 0)[0]) }

func (r *execPlan) cStrings(list []string) uintptr {
	pointers := make([]uintptr, len(list)+1)
	for i, s := range list {
		pointers[i] = r.cString(s)
	}
	return pin(r, &pointers[0])
}

// fork starts a child that makes the plan's calls, with every signal blocked until the plan unblocks them. The child
// borrows this process's memory and this goroutine's stack until its exec, which halves the cost of starting a small program.
func (r *execPlan) fork() (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return 0, err
	}
	pid := forkAsSyscall(r.steps, r.report)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) // cannot fail where the first call did not
	runtime.KeepAlive(r)
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	return pid, nil
}

// forkAsSyscall lets other goroutines run meanwhile. Another program could stop the child before its exec, and the deadline must still hold.
//
//go:nosplit
//go:norace
//go:noinline
func forkAsSyscall(steps []step, report uintptr) int {
	entersyscall()
	pid := forkAndExec(steps, report)
	exitsyscall()
	return pid
}

// forkAndExec must not allocate, grow the stack or write a pointer. The child overwrites its frame, so the parent uses nothing but pid.
//
//go:nosplit
//go:norace
//go:nocheckptr
//go:noinline
func forkAndExec(steps []step, report uintptr) int {
	if pid := clone(unix.CLONE_VM | unix.CLONE_VFORK | uintptr(unix.SIGCHLD)); pid != 0 {
		return pid
	}
	for i := range steps {
		s := &steps[i]
		if _, _, errno := syscall.RawSyscall6(s.call, s.args[0], s.args[1], s.args[2], s.args[3], 0, 0); errno != 0 && !s.optional {
			failure := syscallFailure{s.call, uintptr(errno)}
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, report, uintptr(unsafe.Pointer(&failure)), unsafe.Sizeof(failure), 0, 0, 0)
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, exitCannotRun, 0, 0, 0, 0, 0)
	}
}

// clone keeps its return address in a register, where the child cannot overwrite it. A negative result is an errno.
func clone(flags uintptr) (pid int)

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
