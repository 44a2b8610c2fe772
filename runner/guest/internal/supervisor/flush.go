//go:build linux && (amd64 || arm64)

package supervisor

import (
	"time"

	"golang.org/x/sys/unix"
)

// flushDelay lets the files of one upload share a flush.
const flushDelay = 20 * time.Millisecond

// flusher writes the root's files out of a virtual machine's memory, which is lost if the machine is killed. A nil one does nothing.
type flusher struct {
	disk  disk
	root  int
	timer *time.Timer
}

func newFlusher(d disk) (*flusher, error) {
	root, err := openFolder("/")
	f := &flusher{disk: d, root: root}
	f.timer = time.AfterFunc(flushDelay, f.now)
	return f, err
}

func (f *flusher) now() {
	if f != nil {
		_ = f.disk.do(func() error { return unix.Syncfs(f.root) }) // a program meets a failing disk at its next write
	}
}

func (f *flusher) soon() {
	if f != nil {
		f.timer.Reset(flushDelay)
	}
}
