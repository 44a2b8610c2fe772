//go:build linux

package launcher

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxOutputBytes = 1 << 20

// children starts programs and reaps every process of the PID namespace, containers included.
// Package os/exec cannot be used beside it, since this would take the exit status first.
type children struct {
	mu      sync.Mutex
	waiting map[int]chan unix.WaitStatus
}

func reapChildren() *children {
	c := &children{waiting: map[int]chan unix.WaitStatus{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			for c.reapOne() {
			}
		}
	}()
	return c
}

func (c *children) reapOne() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var status unix.WaitStatus
	pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
	if exited, ok := c.waiting[pid]; ok && !status.Stopped() {
		delete(c.waiting, pid)
		exited <- status
	}
	return pid > 0
}

// child is a program that was started.
type child struct {
	pid    int
	exited chan unix.WaitStatus
}

func (c *children) start(args []string, attributes *syscall.ProcAttr) (child, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pid, err := syscall.ForkExec(args[0], args, attributes)
	if err != nil {
		return child{}, &os.PathError{Op: "starting", Path: args[0], Err: err}
	}
	c.waiting[pid] = make(chan unix.WaitStatus, 1)
	return child{pid, c.waiting[pid]}, nil
}

// kill does nothing once the child has been reaped, when its id may be another's.
func (c *children) kill(target child) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[target.pid] == target.exited {
		_ = unix.Kill(target.pid, unix.SIGKILL) // it cannot fail for a child
	}
}

// output runs a program to its end, with files from its descriptor 3 on, and returns what it printed.
func (c *children) output(args, env []string, files ...*os.File) (string, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	printed := os.NewFile(uintptr(fd), "output")
	defer printed.Close()
	process, err := c.start(args, &syscall.ProcAttr{Dir: "/", Env: env, Files: descriptors(append([]*os.File{printed, printed, printed}, files...))})
	if err != nil {
		return "", err
	}
	defer time.AfterFunc(loadTimeout, func() { c.kill(process) }).Stop()
	status := <-process.exited
	text, err := io.ReadAll(io.NewSectionReader(printed, 0, maxOutputBytes))
	if status != 0 {
		return "", fmt.Errorf("%s ended with the status %#x: %.2048s", args[0], uint32(status), bytes.TrimSpace(text))
	}
	return string(text), err
}

func descriptors(files []*os.File) (all []uintptr) {
	for _, file := range files {
		all = append(all, file.Fd())
	}
	return all
}
