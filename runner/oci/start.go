package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// Start implements [runner.Backend].
func (b *Backend) Start(ctx context.Context, launch runner.Launch) (runner.Sandbox, error) {
	if err := launch.Check(); err != nil {
		return nil, err
	}
	disk := launch.Disk
	made := false
	if disk != nil && !disk.Resume && disk.From != "" {
		if err := b.Snapshot(ctx, disk.From, disk.ID); err != nil {
			return nil, err
		}
		made = true
	}
	if disk != nil {
		launch.Disk = &runner.Disk{ID: disk.ID, Resume: disk.Resume || made}
	}
	sandbox, started, err := b.start(ctx, launch)
	if err != nil && disk != nil && !disk.Resume && (made || started) {
		err = errors.Join(err, b.RemoveDisk(context.WithoutCancel(ctx), disk.ID))
	}
	return sandbox, err
}

// start also reports whether the launcher started the container. If not, it has left no new disk.
func (b *Backend) start(ctx context.Context, launch runner.Launch) (_ runner.Sandbox, started bool, _ error) {
	for retried := false; ; retried = true {
		if err := b.Provide(ctx, launch.Image); err != nil {
			return nil, false, err
		}
		c := &container{}
		var host guest.Host = c
		switch launch.Container.Isolation {
		case runner.IsolationGVisor:
			host = countedContainer{c}
		case runner.IsolationMicroVM:
			c.console = &console{ended: make(chan struct{})}
			host = virtualMachine{countedContainer{c}}
		}
		sandbox, err := guest.Start(ctx, host, func() (*guest.Stream, error) { return c.start(b, launch) })
		if !errors.Is(err, protocol.ErrNoImage) || retried {
			return sandbox, c.counters != nil, err
		}
		// It was pruned. No program has been sent yet, so a second try runs nothing twice.
		b.loaded.Delete(launch.Image.Manifest)
		b.loaded.Delete(launch.Image.GuestSource().Manifest)
	}
}

// container implements [guest.Host] and [guest.Meter].
type container struct {
	mu sync.Mutex
	// conn is nil unless the container has started and has not been destroyed.
	conn     *connection
	files    []*os.File
	counters []protocol.Counter
	// last is what the counters said when they could last be read.
	last guest.Usage
	// console is nil unless it runs a virtual machine.
	console *console
}

func (c *container) start(b *Backend, launch runner.Launch) (*guest.Stream, error) {
	conn, err := b.sendWithBoot(protocol.Request{Call: protocol.CallStart, Launch: protocol.LaunchOf(launch)}, launch.Container.VM)
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(callTimeout))
	reply, files, err := conn.receive()
	if err == nil && (len(files) != protocol.Files || len(reply.Counters) != protocol.Files-protocol.FileCPUNanoseconds) {
		err = errors.New("the container's streams did not arrive; the gateway may have run out of file descriptors")
	}
	if err != nil {
		closeAll(files)
		_ = conn.Close()
		return nil, err
	}
	c.conn, c.files, c.counters = conn, files[protocol.FileCPUNanoseconds:], reply.Counters
	var stderr io.ReadCloser = files[protocol.FileStderr]
	if c.console != nil {
		c.console.ReadCloser, stderr = stderr, c.console
	}
	return guest.NewPipeStream(files[protocol.FileStdin], files[protocol.FileStdout], stderr), nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// Destroy waits for the launcher to remove the container. If that fails, the launcher keeps it for a sweep.
func (c *container) Destroy() error {
	_, _ = c.Usage() // for the last time
	c.mu.Lock()
	conn := c.conn
	closeAll(c.files)
	c.conn, c.files = nil, nil
	c.mu.Unlock()
	if conn == nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(callTimeout))
	_ = conn.CloseWrite()
	var reply protocol.Reply
	if err := conn.replies.Decode(&reply); errors.Is(err, os.ErrDeadlineExceeded) {
		return unavailable(err)
	}
	// With no reply the launcher has ended, or has swept the container.
	if reply.Failure != nil {
		return reply.Failure
	}
	return nil
}

// Usage reads the container's cgroup. With an error it returns the last reading.
func (c *container) Usage() (guest.Usage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		return c.last, runner.ErrDead
	}
	var values [protocol.Files]int64
	for i, file := range c.files {
		value, err := readCounter(file, c.counters[i])
		if err != nil {
			return c.last, err
		}
		values[protocol.FileCPUNanoseconds+i] = value
	}
	c.last = guest.Usage{CPUTime: time.Duration(values[protocol.FileCPUNanoseconds]),
		PeakMemoryBytes: values[protocol.FilePeakMemoryBytes], MemoryKills: values[protocol.FileMemoryKills]}
	return c.last, nil
}

func readCounter(file *os.File, counter protocol.Counter) (int64, error) {
	var buffer [1024]byte
	n, err := file.ReadAt(buffer[:], 0) // a short file also gives io.EOF
	previous := ""
	for word := range strings.FieldsSeq(string(buffer[:n])) {
		if previous == counter.Key {
			value, err := strconv.ParseInt(word, 10, 64)
			return value * counter.Unit, err
		}
		previous = word
	}
	return 0, fmt.Errorf("the cgroup has no counter %q: %w", counter.Key, err)
}

// OutOfMemory reports whether the kernel has killed any of the container's processes for memory.
func (c *container) OutOfMemory() bool {
	usage, _ := c.Usage()
	return usage.MemoryKills > 0
}

// countedContainer is a [guest.CPUCounter].
type countedContainer struct{ *container }

func (c countedContainer) CPUTime(context.Context) (time.Duration, error) {
	usage, err := c.Usage()
	return usage.CPUTime, err
}
