package admission

import (
	"context"
	"io"

	"github.com/sallyport-dev/sallyport/policies"
)

// NewForward asks to connect a container's owner to a port inside it.
func NewForward(in *Container, port int) Request {
	return Request{action: policies.ActionForward, in: in, forward: &policies.Forward{Port: port}}
}

// Conn is one side of a forwarded connection.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Forward makes the admitted connection, and only then calls accept for the caller's side. It carries
// bytes until both directions have ended, either breaks, or ctx or the container ends. They are counted and not stored.
func (g *Grant) Forward(ctx context.Context, accept func() (Conn, error)) error {
	if err := g.use(policies.ActionForward); err != nil {
		return err
	}
	c := g.eval.req.in
	ctx, cancel := cancelWith(ctx, c.ctx)
	defer cancel()
	dialled, err := c.sandbox.Dial(ctx, g.eval.input.Forward.Port)
	if err != nil {
		return g.finishWith(err, outcome{})
	}
	inside := dialled.(Conn)
	defer inside.Close()
	outside, err := accept()
	if err != nil {
		return g.finishWith(err, outcome{})
	}
	defer outside.Close()
	defer context.AfterFunc(ctx, func() { _, _ = inside.Close(), outside.Close() })()
	carry := func(to, from Conn) int64 {
		n, err := io.Copy(to, from)
		// A program that has answered and closed takes no more input, and its answer must still arrive.
		if err != nil && to == outside {
			cancel()
		}
		_ = to.CloseWrite() // it may be closed already
		return n
	}
	received := make(chan int64)
	go func() { received <- carry(inside, outside) }()
	sent := carry(outside, inside)
	return g.finishWith(nil, Traffic{Sent: sent, Received: <-received}.outcome())
}
