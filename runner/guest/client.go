package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// What one sandbox may have in progress. Further runs are refused; the rest wait.
const (
	maxRuns        = 32
	maxFileCalls   = 16
	maxConnections = 64
)

// How long the client waits for the guest. A busy host or a stalled engine looks
// the same as a guest that is stuck, so these are far longer than any usual delay.
const (
	// answerTimeout is for taking a write, for the next frame of an answer, for confirming
	// a kill, and in all for what follows the end of a program. Then the container is destroyed.
	answerTimeout = 30 * time.Second
	// lastKillTimeout is for confirming a kill in a container that is about to be removed anyway.
	lastKillTimeout = time.Second
	// reportTimeout is how long past a program's wall time the client waits before it asks for the kill itself.
	reportTimeout = 10 * time.Second
)

var (
	errClosed      = errors.New("the sandbox was closed")
	errUnconfirmed = errors.New("the guest did not confirm a kill in time")
	errSilent      = errors.New("the guest did not answer in time")
	errUnread      = errors.New("the program's output was not read")
)

// Host is what a back end does for the client, from outside the container.
type Host interface {
	// Destroy kills and removes the container. It may be called again.
	Destroy() error
	// OutOfMemory reports, once the stream has ended, whether the engine saw a memory kill.
	OutOfMemory() bool
}

// explainer is a [Host] that may itself cut the stream. It then says why, in words fit for an agent.
type explainer interface{ WhyCut() string }

func (c *client) whyCut() string {
	if host, ok := c.host.(explainer); ok {
		return host.WhyCut()
	}
	return ""
}

// whyEnded returns the end of a sentence that says that the sandbox has ended.
func (c *client) whyEnded() string {
	switch c.EndCause() {
	case runner.EndUnresponsive:
		return ": it stopped answering, and was removed"
	case runner.EndProtocolError:
		return ": its supervisor broke the protocol, and it was removed"
	case runner.EndEvicted:
		return ": " + c.whyCut()
	}
	return ""
}

type client struct {
	session *wire.Session
	host    Host
	// legacy says that the guest speaks version 1 of the protocol, and so knows no optional field.
	legacy bool

	runs, fileCalls, connections chan struct{}

	outOfMemory func() bool
	destroy     func() error
}

// Connect greets the guest whose stdin and stdout are stream, and returns once
// it has answered. The sandbox outlives ctx. On an error the container is destroyed.
func Connect(ctx context.Context, stream io.ReadWriteCloser, host Host) (runner.Sandbox, error) {
	c := &client{
		session:     wire.NewSession(stream, answerTimeout, nil),
		host:        host,
		runs:        make(chan struct{}, maxRuns),
		fileCalls:   make(chan struct{}, maxFileCalls),
		connections: make(chan struct{}, maxConnections),
	}
	c.outOfMemory = sync.OnceValue(func() bool { return !c.endedByUs() && host.OutOfMemory() })
	c.destroy = sync.OnceValue(func() error {
		c.outOfMemory() // before the evidence is removed
		defer stream.Close()
		return host.Destroy()
	})
	go func() {
		<-c.session.Done()
		_ = c.destroy() // Close reports the error
	}()
	if err := c.greet(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("greeting the guest: %w", err), c.Close())
	}
	return c, nil
}

func (c *client) greet(ctx context.Context) error {
	var hello wire.Hello
	err := c.exchange(ctx, wire.KindHello, &wire.Hello{Version: wire.Version}, wire.KindHello, &hello)
	if err == nil && (hello.Version < wire.MinVersion || hello.Version > wire.Version) {
		return fmt.Errorf(`it speaks protocol %d and this gateway %d; rebuild the image with "sallyport image build"`,
			hello.Version, wire.Version)
	}
	c.legacy = hello.Version == 1
	return err
}

func (c *client) EndCause() runner.EndCause {
	switch cause := c.session.Err(); {
	case errors.Is(cause, errUnconfirmed), errors.Is(cause, errSilent), errors.Is(cause, wire.ErrStalled):
		return runner.EndUnresponsive
	case errors.Is(cause, wire.ErrProtocol):
		return runner.EndProtocolError
	case c.whyCut() != "":
		return runner.EndEvicted
	}
	return runner.EndDied
}

func (c *client) endedByUs() bool {
	return errors.Is(c.session.Err(), errClosed) || errors.Is(c.session.Err(), errUnread) || c.EndCause() != runner.EndDied
}

// abandon gives the guest up, which destroys the container.
func (c *client) abandon(cause error) error {
	c.session.End(cause)
	return fmt.Errorf("%w: %v", runner.ErrDead, c.session.Err()) //nolint:errorlint // an io.EOF inside must not pass for the end of a file
}

func (c *client) Done() <-chan struct{} { return c.session.Done() }

func (c *client) Close() error {
	c.session.End(errClosed)
	if c.destroy() != nil {
		return c.host.Destroy()
	}
	return nil
}
