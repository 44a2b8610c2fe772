//go:build linux && (amd64 || arm64)

// Package supervisor is PID 1 in a sandbox. It shares its user and its limits with the programs that it
// starts, so it is written to survive them: it never needs a new thread, no signal ends it, and they can
// neither trace it nor change its limits. The gateway relies on none of this for the safety of the host.
package supervisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

type supervisor struct {
	processes *processes
	cgroup    cgroup
	gvisor    gvisor
	disk      disk
	flusher   *flusher
	proxy     proxy
	contexts  contexts

	mu     sync.Mutex
	primed *interpreter
	// changes counts the calls that would outdate an interpreter that is starting.
	changes int
}

// Serve answers the gateway on stdin and stdout until stdin ends or the deadline passes.
func Serve(deadline time.Time) error { return serve(deadline, false) }

// ServeAndFlush is [Serve] for a root that must outlast its kernel. A program's files are written out before its end is reported.
func ServeAndFlush(deadline time.Time) error { return serve(deadline, true) }

func serve(deadline time.Time, flush bool) error {
	if os.Getpid() != 1 {
		return errors.New("it must be the first process of a container of its own")
	}
	p, err := becomeInit()
	if err != nil {
		return err
	}
	g := detectGVisor()
	g.sealStreams()
	in, errIn := newPipe(g.moveStream(0))
	out, errOut := newPipe(g.moveStream(1))
	if err := errors.Join(errIn, errOut); err != nil {
		return fmt.Errorf("opening stdin and stdout: %w", err)
	}
	s := &supervisor{processes: p, cgroup: openCgroup(cgroupRoot), gvisor: g, disk: make(disk, diskCalls)}
	if flush {
		if s.flusher, err = newFlusher(s.disk); err != nil {
			return err
		}
	}
	session := wire.NewSession(struct {
		io.Reader
		io.Writer
	}{in, out}, time.Until(deadline), s.serve) // the gateway, not the guest, times out a stalled engine
	select {
	case <-time.After(time.Until(deadline)):
		return errors.New("the sandbox's deadline has passed")
	case <-session.Done():
	}
	if err := session.Err(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (s *supervisor) serve(stream *wire.Stream) {
	defer stream.Close()
	request, err := stream.ReceiveRequest()
	if err == nil {
		err = s.dispatch(stream, request)
	}
	if request.Kind == wire.KindPut || request.Kind == wire.KindMove || request.Kind == wire.KindRemove {
		s.flusher.soon()
	}
	if err != nil {
		code := failureOf(err)
		_ = stream.Queue(wire.KindFailure, wire.Encode(&code)) // fails only if nobody is listening
	}
}

func (s *supervisor) dispatch(stream *wire.Stream, request wire.Frame) error {
	switch request.Kind {
	case wire.KindHello:
		return handle(stream, request, answerHello)
	case wire.KindKernel:
		return stream.Queue(wire.KindOK, wire.Encode(&wire.Kernel{GVisor: bool(s.gvisor), BootID: runner.BootID()}))
	case wire.KindRun:
		return handle(stream, request, s.run)
	case wire.KindPrime:
		return handle(stream, request, s.prime)
	case wire.KindPut:
		return handle(stream, request, s.put)
	case wire.KindGet:
		return handle(stream, request, s.disk.get)
	case wire.KindStat:
		return handle(stream, request, s.disk.stat)
	case wire.KindList:
		return handle(stream, request, s.disk.list)
	case wire.KindMove:
		return handle(stream, request, s.move)
	case wire.KindRemove:
		return handle(stream, request, s.remove)
	case wire.KindProcesses:
		return s.listProcesses(stream)
	case wire.KindStats:
		return s.stats(stream)
	case wire.KindDial:
		return handle(stream, request, s.proxy.dial)
	case wire.KindListen:
		return s.proxy.listen(stream)
	case wire.KindAccept:
		return s.proxy.forward(stream)
	}
	return wire.FailedInvalid
}

func answerHello(stream *wire.Stream, gateway *wire.Hello) error {
	return stream.Queue(wire.KindHello, wire.Encode(&wire.Hello{Version: min(gateway.Version, wire.Version)}))
}

func handle[T any, M interface {
	*T
	wire.Message
}](stream *wire.Stream, request wire.Frame, handler func(*wire.Stream, M) error) error {
	message := M(new(T))
	if err := wire.Decode(request.Payload, message); err != nil {
		return err
	}
	return handler(stream, message)
}

func failureOf(err error) wire.Failure {
	if code, ok := errors.AsType[wire.Failure](err); ok {
		return code
	}
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENOENT:
		return wire.FailedNotExist
	case unix.EACCES, unix.EPERM, unix.EROFS, unix.EBUSY:
		return wire.FailedPermission
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG, unix.ENOMEM:
		return wire.FailedNoSpace
	case unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.ENXIO, unix.EEXIST, unix.ENOTEMPTY:
		return wire.FailedFileType
	case unix.EINVAL, unix.ENAMETOOLONG:
		return wire.FailedInvalid
	case unix.EXDEV:
		return wire.FailedOtherMount
	}
	return wire.FailedOther
}
