package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// What one sandbox may have in progress. Further runs and dialed connections are refused; the rest wait.
const (
	maxRuns        = 32
	maxFileCalls   = 16
	maxConnections = 64
	maxDialed      = 64
)

// How long the client waits for the guest. A busy host or a stalled engine looks
// the same as a guest that is stuck, so these are far longer than any usual delay.
const (
	// responseTimeout bounds a write, the wait for the next frame of a response, the confirmation of a kill,
	// and the total wait after a program has ended. When it passes, the container is destroyed.
	responseTimeout = 30 * time.Second
	// finalKillTimeout is for confirming a kill in a container that is about to be removed anyway.
	finalKillTimeout = time.Second
	// reportTimeout is how long past a program's wall time the client waits before it asks for the kill itself.
	reportTimeout = 10 * time.Second
)

var (
	errClosed          = errors.New("the sandbox was closed")
	errKillUnconfirmed = errors.New("the guest did not confirm a kill in time")
	errNoResponse      = errors.New("the guest did not answer in time")
	errOutputUnread    = errors.New("the program's output was not read")
)

// Host is what a back end does for the client, from outside the container.
type Host interface {
	// Destroy kills and removes the container. It may be called again.
	Destroy() error
	// OutOfMemory reports, once the stream has ended, whether the engine saw a memory kill.
	OutOfMemory() bool
}

// oomInferrer is a [Host] whose engine may fail to report a memory kill.
type oomInferrer interface {
	// OutOfMemoryInferred reports whether OutOfMemory was true only because nothing else explains the kill.
	OutOfMemoryInferred() bool
}

func (c *client) outOfMemoryDetail() string {
	if host, ok := c.host.(oomInferrer); ok && host.OutOfMemoryInferred() {
		return "the sandbox was killed, most likely for passing its memory limit; the engine did not report the cause"
	}
	return "the sandbox passed its memory limit and has ended"
}

// evictor is a [Host] that may end the sandbox itself. Its reason is safe to show to an agent.
type evictor interface{ EvictionReason() string }

func (c *client) evictionReason() string {
	if host, ok := c.host.(evictor); ok {
		return host.EvictionReason()
	}
	return ""
}

// deathExplainer is a [Host] that knows why its sandbox ended by itself. Its reason is safe to show to an agent.
type deathExplainer interface{ DeathReason() string }

// endSuffix returns the cause of the sandbox's end, to append to a result's detail.
func (c *client) endSuffix() string {
	switch c.EndCause() {
	case runner.EndUnresponsive:
		return ": it stopped answering, and was removed"
	case runner.EndProtocolError:
		return ": its supervisor broke the protocol, and it was removed"
	case runner.EndEvicted:
		return ": " + c.evictionReason()
	}
	if host, ok := c.host.(deathExplainer); ok && !c.endedByUs() {
		return ": " + host.DeathReason()
	}
	return ""
}

type client struct {
	session *wire.Session
	host    Host
	// legacy says that the guest speaks version 1 of the protocol, and so knows no optional field.
	legacy  bool
	version int64

	runs, fileCalls, connections, dialed chan struct{}
	// programs counts the runs so far, if the host is a [Meter].
	programs atomic.Int64

	outOfMemory func() bool
	destroy     func() error
}

// Connect does the handshake with the guest whose stdin and stdout are stream.
// The sandbox outlives ctx. On an error the container is destroyed.
func Connect(ctx context.Context, stream io.ReadWriteCloser, host Host) (runner.Sandbox, error) {
	c := &client{
		session:     wire.NewSession(stream, responseTimeout, nil),
		host:        host,
		runs:        make(chan struct{}, maxRuns),
		fileCalls:   make(chan struct{}, maxFileCalls),
		connections: make(chan struct{}, maxConnections),
		dialed:      make(chan struct{}, maxDialed),
	}
	c.outOfMemory = sync.OnceValue(func() bool { return !c.endedByUs() && host.OutOfMemory() })
	c.destroy = sync.OnceValue(func() error {
		c.outOfMemory() // ask now, while the container exists
		defer stream.Close()
		return host.Destroy()
	})
	go func() {
		<-c.session.Done()
		_ = c.destroy() // Close reports the error
	}()
	if err := c.handshake(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("handshake with the guest: %w", err), c.Close())
	}
	return c, nil
}

func (c *client) handshake(ctx context.Context) error {
	var hello wire.Hello
	err := c.roundTrip(ctx, wire.KindHello, &wire.Hello{Version: wire.Version}, wire.KindHello, &hello)
	if err == nil && (hello.Version < wire.MinVersion || hello.Version > wire.Version) {
		return fmt.Errorf(`it speaks protocol %d and this gateway %d; rebuild the image with "sallyport image build"`,
			hello.Version, wire.Version)
	}
	c.legacy, c.version = hello.Version == 1, hello.Version
	return err
}

// requireVersion3 refuses what an older guest cannot do.
func (c *client) requireVersion3(needed bool) error {
	if needed && c.version < 3 {
		return runner.ErrOldGuest
	}
	return nil
}

func (c *client) EndCause() runner.EndCause {
	switch cause := c.session.Err(); {
	case errors.Is(cause, errKillUnconfirmed), errors.Is(cause, errNoResponse), errors.Is(cause, wire.ErrStalled):
		return runner.EndUnresponsive
	case errors.Is(cause, wire.ErrProtocol):
		return runner.EndProtocolError
	case c.evictionReason() != "":
		return runner.EndEvicted
	}
	return runner.EndDied
}

func (c *client) endedByUs() bool {
	return errors.Is(c.session.Err(), errClosed) || errors.Is(c.session.Err(), errOutputUnread) || c.EndCause() != runner.EndDied
}

// abandon ends the session, which destroys the container.
func (c *client) abandon(cause error) error {
	c.session.End(cause)
	return fmt.Errorf("%w: %v", runner.ErrDead, c.session.Err()) //nolint:errorlint // an io.EOF inside must not be mistaken for the end of a file
}

func (c *client) Done() <-chan struct{} { return c.session.Done() }

func (c *client) Close() error {
	c.session.End(errClosed)
	if c.destroy() != nil {
		return c.host.Destroy()
	}
	return nil
}
