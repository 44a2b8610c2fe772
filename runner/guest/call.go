package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

var (
	errTooLarge   = errors.New("there are too many files, or they are too large")
	errOtherMount = fmt.Errorf("%w: a hard link cannot lead to another mount", fs.ErrInvalid)
	errOtherUser  = fmt.Errorf("%w: a cell must have the user of the cell that started the interpreter", fs.ErrInvalid)
)

// call is a request other than a run. Each wait for the guest has a deadline.
type call struct {
	client *client
	ctx    context.Context
	stream *wire.Stream
	close  func()
	// detach lets the call outlive ctx.
	detach func() bool
}

// begin queues a request once one of slots is free.
func (c *client) begin(ctx context.Context, slots chan struct{}, kind wire.Kind, request wire.Message) (*call, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.Done():
		return nil, c.abandon(errClosed)
	}
	return c.beginInSlot(ctx, slots, kind, request)
}

// beginInSlot takes over one of slots, which the caller has filled.
func (c *client) beginInSlot(ctx context.Context, slots chan struct{}, kind wire.Kind, request wire.Message) (*call, error) {
	stream, err := c.session.Open()
	if err != nil {
		<-slots
		return nil, c.abandon(err)
	}
	release := sync.OnceFunc(func() { stream.Close(); <-slots })
	stop := context.AfterFunc(ctx, release)
	k := &call{client: c, ctx: ctx, stream: stream, detach: stop, close: func() { stop(); release() }}
	var payload []byte
	if request != nil {
		payload = wire.Encode(request)
	}
	defer k.deadline().Stop()
	_ = stream.QueueRequest(kind, payload) // the next receive reports any error
	return k, nil
}

// roundTrip makes a call that has one frame for an answer.
func (c *client) roundTrip(ctx context.Context, kind wire.Kind, request wire.Message, want wire.Kind, answer wire.Message) error {
	k, err := c.begin(ctx, c.fileCalls, kind, request)
	if err != nil {
		return err
	}
	defer k.close()
	return k.expect(want, answer)
}

func (k *call) deadline() *time.Timer {
	return time.AfterFunc(responseTimeout, func() { k.client.session.End(errNoResponse) })
}

func (k *call) send(kind wire.Kind, data []byte) error {
	defer k.deadline().Stop()
	return k.stream.Send(kind, data)
}

// next returns the next frame, or the failure that it holds.
func (k *call) next() (wire.Frame, error) {
	defer k.deadline().Stop()
	k.stream.Flush()
	f, err := k.stream.Receive()
	switch {
	case err != nil && k.ctx.Err() != nil:
		return f, k.ctx.Err()
	case errors.Is(err, wire.ErrClosed):
		return f, fs.ErrClosed
	case err != nil:
		return f, k.client.abandon(err)
	case f.Kind == wire.KindFailure:
		return f, k.client.failure(f)
	}
	return f, nil
}

func (k *call) expect(want wire.Kind, answer wire.Message) error {
	f, err := k.next()
	if err != nil {
		return err
	}
	return k.client.decode(f, want, answer)
}

func (c *client) decode(f wire.Frame, want wire.Kind, into wire.Message) error {
	if f.Kind != want {
		return c.violation(fmt.Sprintf("frame %d in place of %d", f.Kind, want))
	}
	if into == nil {
		return nil
	}
	if err := wire.Decode(f.Payload, into); err != nil {
		return c.abandon(err)
	}
	return nil
}

func (c *client) violation(what string) error {
	return c.abandon(fmt.Errorf("%w: %s", wire.ErrProtocol, what))
}

// failure turns the guest's failure code into an error.
func (c *client) failure(f wire.Frame) error {
	var code wire.Failure
	if err := c.decode(f, wire.KindFailure, &code); err != nil {
		return err
	}
	return cmp.Or[error](map[wire.Failure]error{
		wire.FailedNotExist:     fs.ErrNotExist,
		wire.FailedPermission:   fs.ErrPermission,
		wire.FailedNoSpace:      runner.ErrNoSpace,
		wire.FailedFileType:     runner.ErrFileType,
		wire.FailedBusy:         runner.ErrTooManyExecs,
		wire.FailedInvalid:      fs.ErrInvalid,
		wire.FailedTooLarge:     errTooLarge,
		wire.FailedNoUser:       runner.ErrNoUser,
		wire.FailedNotListening: runner.ErrNotListening,
		wire.FailedOtherMount:   errOtherMount,
		wire.FailedOtherUser:    errOtherUser,
	}[code], wire.FailedOther)
}
