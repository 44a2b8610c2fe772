//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/stopwatch"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const (
	// terminalBacklog is more than the kernel buffers for a terminal.
	terminalBacklog = 256 << 10
	endOfFileKey    = 4 // Control-D
)

// stdio is a program's descriptors. With a terminal, in and out are one, and err is nil.
type stdio struct {
	in, out, err *pipe
	// child holds the program's ends, in the order of their numbers there.
	child []int
	// held is the program's side of its terminal. It stays open until the program
	// ends, so that a program that closes its own copies gets no SIGHUP.
	held *os.File
	// displays is set only for the interpreter of cells, whose pipes outlast each relay.
	displays *pipe
	readers  sync.WaitGroup
}

func newStdio(terminal bool) (s *stdio, err error) {
	s = &stdio{}
	if terminal {
		err = s.openTerminal()
	} else {
		var errs [3]error
		s.in, errs[0] = s.addPipe(true)
		s.out, errs[1] = s.addPipe(false)
		s.err, errs[2] = s.addPipe(false)
		err = errors.Join(errs[:]...)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// addPipe gives the program one more descriptor, and returns the other end.
func (s *stdio) addPipe(childReads bool) (*pipe, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	if childReads {
		ends[0], ends[1] = ends[1], ends[0]
	}
	s.child = append(s.child, ends[1])
	return newPipe(ends[0])
}

func (s *stdio) openTerminal() error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return err
	}
	if s.in, err = newPipe(master); err != nil {
		return err
	}
	s.out = s.in
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		return err
	}
	s.resize(24, 80)
	slave, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	s.held = os.NewFile(uintptr(slave), "terminal")
	for range 3 {
		fd, err := unix.FcntlInt(uintptr(slave), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		s.child = append(s.child, fd)
	}
	return nil
}

func (s *stdio) terminal() bool { return s.in == s.out }

func (s *stdio) resize(rows, cols uint16) {
	_ = s.out.control(func(fd int) error { // fails once the program has ended
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols})
	})
}

func (s *stdio) closeChild() {
	for _, fd := range s.child {
		_ = unix.Close(fd)
	}
	s.child = nil
}

func (s *stdio) close() {
	s.closeChild()
	_ = s.held.Close() // it may be nil
	for _, p := range []*pipe{s.in, s.out, s.err, s.displays} {
		if p != nil {
			_ = p.Close()
		}
	}
}

// feed passes the caller's input on, and then its end.
func (s *stdio) feed(stream *wire.Stream) {
	if copySmall(s.in, &wire.Reader{Next: stream.Receive}) != nil {
		return // input that was cut short must not look whole
	}
	if s.terminal() {
		// The first ends an unfinished line, if there is one.
		_, _ = s.in.Write([]byte{endOfFileKey, endOfFileKey})
	}
	s.endInput()
}

func (s *stdio) endInput() {
	if !s.terminal() {
		_ = s.in.Close()
	}
}

// relay forwards output until the function that it returns is called. That
// forwards what was written until then, and does not wait for other processes
// that hold the pipes.
func (s *stdio) relay(stream *wire.Stream, clock *stopwatch.Stopwatch) (finish func()) {
	outputs := map[wire.Kind]*pipe{wire.KindStdout: s.out}
	if !s.terminal() {
		outputs[wire.KindStderr] = s.err
	}
	lasting := s.displays != nil
	if lasting {
		outputs[wire.KindDisplay] = s.displays
		s.stopReaders(outputs)
	}
	relayed := make(chan struct{}, len(outputs))
	for kind, p := range outputs {
		s.readers.Go(func() {
			if !lasting {
				defer p.Close()
			}
			buffer := takeBuffer()
			defer buffer.release()
			held := s.forward(stream, clock, kind, p, buffer[:]) || lasting
			relayed <- struct{}{}
			// What is left in the background may go on writing, to nobody.
			for held {
				_, err := p.Read(buffer[:])
				held = err == nil
			}
		})
	}
	return func() {
		for _, p := range outputs {
			_ = p.SetReadDeadline(time.Unix(1, 0)) // fails if it has already ended
		}
		for range outputs {
			<-relayed
		}
		_ = s.held.Close() // it may be nil
	}
}

// stopReaders ends the discarding that an earlier relay left.
func (s *stdio) stopReaders(outputs map[wire.Kind]*pipe) {
	for _, p := range outputs {
		_ = p.SetReadDeadline(time.Unix(1, 0)) // it is open
	}
	s.readers.Wait()
	for _, p := range outputs {
		_ = p.SetReadDeadline(time.Time{})
	}
}

// forward reports whether a process may still hold the other end.
func (s *stdio) forward(stream *wire.Stream, clock *stopwatch.Stopwatch, kind wire.Kind, p *pipe, buffer []byte) bool {
	for {
		n, err := p.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err == nil {
			clock.Exclude(func() { err = stream.Send(kind, buffer[:n]) })
		}
		if err != nil {
			return false
		}
	}
	backlog := terminalBacklog
	if !s.terminal() {
		_ = p.control(func(fd int) error {
			n, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
			backlog = int(n)
			return err
		})
	}
	for backlog > 0 {
		n := p.readNow(buffer[:min(backlog, len(buffer))])
		if n == 0 || stream.Queue(kind, buffer[:n]) != nil {
			break
		}
		backlog -= n
	}
	return p.SetReadDeadline(time.Time{}) == nil
}
