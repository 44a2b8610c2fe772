package vminit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// machine is the init's state.
type machine struct {
	requests *json.Decoder
	replies  *json.Encoder
	// disk is the top folder of the second disk, if there is one.
	disk   *os.File
	frozen bool
}

// Run is the machine's first process. It returns only if it is run anywhere else.
func Run() error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil || os.Getpid() != 1 || os.Args[0] != InitPath || root.Type != unix.TMPFS_MAGIC && root.Type != unix.RAMFS_MAGIC {
		return errors.New("it must be the first process of a virtual machine of its own")
	}
	m := &machine{}
	if err := m.run(); err != nil {
		fmt.Fprintln(os.Stderr, "sallyport-guest:", err)
		_ = unix.IoctlSetInt(int(os.Stderr.Fd()), unix.TCSBRK, 1) // waits until the console has sent that
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // QEMU then exits
}

func (m *machine) run() error {
	if err := startKernel(); err != nil {
		return err
	}
	control := openPort(ControlPort)
	m.requests, m.replies = json.NewDecoder(control), json.NewEncoder(control)
	var config Config
	if err := errors.Join(m.replies.Encode(Reply{Version: Version}), m.requests.Decode(&config)); err != nil {
		return err
	}
	if err := errors.Join(setClock(config.Now), addRandomness(config.Seed), mountDisk(ImageSerial, imageDir, unix.MS_RDONLY, "")); err != nil {
		return err
	}
	if config.Comparison != nil {
		return m.compare(*config.Comparison)
	}
	first, err := m.startContainer(config.Container)
	if err != nil {
		return err
	}
	if err := m.replies.Encode(Reply{}); err != nil {
		return err
	}
	return m.serve(first)
}

// serve answers the launcher until it asks to stop, or the container ends.
func (m *machine) serve(first *os.Process) error {
	requests, ended := make(chan Request), make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = first.Wait() // the supervisor has said why on the console
	}()
	go func() {
		for {
			var request Request
			if m.requests.Decode(&request) != nil || request.Action == ActionStop {
				close(requests)
				return
			}
			requests <- request
		}
	}()
	for {
		select {
		case request, ok := <-requests:
			if ok {
				m.answer(request)
				continue
			}
		case <-ended:
		}
		if m.disk == nil || m.frozen {
			return nil // a copy of the disk may be in progress
		}
		_ = first.Kill() // it may have ended
		<-ended
		return overlay.Freeze(m.disk)
	}
}

func (m *machine) answer(request Request) {
	switch request.Action {
	case ActionFreeze:
		err := overlay.Freeze(m.disk)
		if m.frozen = err == nil; m.frozen {
			err = overlay.Trim(m.disk)
		}
		_ = m.replies.Encode(Reply{ID: request.ID, Error: errorText(err)}) // if the launcher has gone, the next read says so
	case ActionThaw:
		m.frozen = overlay.Thaw(m.disk) != nil
	}
}

// compare runs nothing from the disk, so whatever the sandbox did to its own kernel has no effect here.
func (m *machine) compare(c Comparison) error {
	image, err := os.Open(imageDir)
	if err == nil {
		err = m.openDisk()
	}
	if err == nil {
		err = overlay.Comparison{Disk: m.disk, Image: image, Layer: c.Layer, SizeBytes: c.SizeBytes, Writing: new(sync.Mutex)}.
			Changes(context.Background(), func(change runner.Change) error { return m.replies.Encode(Reply{Change: change.JSON()}) })
	}
	if m.disk != nil {
		_ = overlay.Freeze(m.disk) // otherwise the next machine replays the journal
	}
	if err := m.replies.Encode(Reply{Error: errorText(err), TooDeep: errors.Is(err, overlay.ErrTooDeep)}); err != nil {
		return err
	}
	return m.requests.Decode(new(Request)) // the replies may still be on their way
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
