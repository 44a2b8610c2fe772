//go:build linux

package launcher

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
)

const (
	// maxReplyBytes has room for the longest path that a list of changes can have.
	maxReplyBytes = 256 << 10
	seedBytes     = 64
	// How long a machine has to write its disk out: for a copy, and at its end.
	freezeTimeout = 2 * time.Minute
	stopTimeout   = 20 * time.Second
)

var errMachineEnded = errors.New("it has stopped")

// machine is the launcher's line to a virtual machine's init. All that comes over it is hostile.
type machine struct {
	conn    *os.File
	replies chan vminit.Reply
	// ended is closed when QEMU has let go of the line, or has sent what is no reply. fault is set in the second case.
	ended chan struct{}
	fault error
	// closed is closed by close, which may be called again.
	closed chan struct{}
	close  func()
	// lastID is that of the last freeze, of which there is one at a time.
	lastID int
}

// newMachine also returns QEMU's end of the line.
func newMachine() (*machine, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	m := &machine{conn: os.NewFile(uintptr(ends[0]), "control"), replies: make(chan vminit.Reply), closed: make(chan struct{}), ended: make(chan struct{})}
	m.close = sync.OnceFunc(func() {
		close(m.closed)
		_ = m.conn.Close()
	})
	go m.read(m.conn)
	return m, os.NewFile(uintptr(ends[1]), "control"), nil
}

func (m *machine) read(from io.Reader) {
	defer close(m.ended)
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		var reply vminit.Reply
		if json.Unmarshal(lines.Bytes(), &reply) != nil {
			m.fault = errors.New("it sent a malformed reply")
			return
		}
		select {
		case m.replies <- reply:
		case <-m.closed:
			return
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		m.fault = errors.New("it sent too long a reply")
	}
}

func (m *machine) receive(ctx context.Context) (vminit.Reply, error) {
	select {
	case reply := <-m.replies:
		return reply, nil
	case <-m.ended:
		if m.fault != nil {
			return vminit.Reply{}, m.fault
		}
		return vminit.Reply{}, errMachineEnded
	case <-ctx.Done():
		return vminit.Reply{}, context.Cause(ctx)
	}
}

// send ignores a failure, since the reply is then missing.
func (m *machine) send(message any) {
	_ = m.conn.SetWriteDeadline(time.Now().Add(stopTimeout))
	_ = json.NewEncoder(m.conn).Encode(message)
}

// configure waits for the init, and then for the container if there is to be one.
func (m *machine) configure(ctx context.Context, config vminit.Config) error {
	hello, err := m.receive(ctx)
	if err != nil {
		return err
	}
	if hello.Version != vminit.Version {
		return runner.Unenforced(`its initial disk is from another release; run "sallyport init" again`)
	}
	config.Now, config.Seed = time.Now().UTC(), make([]byte, seedBytes)
	rand.Read(config.Seed)
	if m.send(config); config.Container != nil {
		_, err = m.receive(ctx)
	}
	return err
}

// Freeze succeeds for a machine that has stopped.
func (m *machine) Freeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, freezeTimeout, fmt.Errorf("it did not answer within %v", freezeTimeout))
	defer cancel()
	m.lastID++
	m.send(vminit.Request{ID: m.lastID, Action: vminit.ActionFreeze})
	for {
		switch reply, err := m.receive(ctx); {
		case errors.Is(err, errMachineEnded):
			return nil
		case err != nil:
			return fmt.Errorf("freezing the virtual machine's disk: %w", err)
		case reply.ID != m.lastID: // it answers a freeze that was given up
		case reply.Error != "":
			return fmt.Errorf("freezing the virtual machine's disk: it said %.200q", reply.Error)
		default:
			return nil
		}
	}
}

func (m *machine) Thaw() { m.send(vminit.Request{Action: vminit.ActionThaw}) }

// stop returns when the machine has written its disk out and stopped, or has had its time to.
func (m *machine) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	go m.send(vminit.Request{Action: vminit.ActionStop})
	for err := error(nil); err == nil; {
		_, err = m.receive(ctx) // a freeze that loses its answer here finds the machine stopped
	}
}
