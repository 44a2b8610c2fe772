package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// The longest that each kind of call may take.
const (
	callTimeout = 2 * time.Minute
	loadTimeout = 30 * time.Minute
)

func unavailable(err error) error {
	return fmt.Errorf("%w: the launcher: %w", runner.ErrUnavailable, err)
}

// connection carries one call.
type connection struct {
	*net.UnixConn
	replies *json.Decoder
}

// send opens a connection and writes the request.
func (b *Backend) send(request protocol.Request) (*connection, error) {
	socket, err := b.socket()
	if err != nil {
		return nil, unavailable(err)
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, unavailable(err)
	}
	// Whoever listens there would see every program, and could make up its result.
	uid, err := protocol.PeerUID(conn)
	if err == nil && uid != 0 {
		err = fmt.Errorf("%s belongs to a process of the user %d, and not of root", socket, uid)
	}
	if err != nil {
		return nil, unavailable(errors.Join(err, conn.Close()))
	}
	request.Version, request.Gateway = protocol.Version, b.o.Gateway
	_ = conn.SetWriteDeadline(time.Now().Add(callTimeout))
	// If the launcher stops reading, its reply says why.
	if err := json.NewEncoder(conn).Encode(request); err != nil && !errors.Is(err, unix.EPIPE) {
		return nil, unavailable(errors.Join(err, conn.Close()))
	}
	return &connection{UnixConn: conn}, nil
}

// receive reads the first reply, and the files that come with it. They are returned also with an error.
func (c *connection) receive() (reply protocol.Reply, files []*os.File, err error) {
	start, control := make([]byte, 512), make([]byte, unix.CmsgSpace(4*protocol.Files))
	n, controlBytes, _, _, err := c.ReadMsgUnix(start, control)
	if err != nil {
		return reply, nil, unavailable(err)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]) // the caller counts the files
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			// Only then does closing a file end a read or write that is waiting.
			err = errors.Join(err, unix.SetNonblock(fd, true))
			files = append(files, os.NewFile(uintptr(fd), "container"))
		}
	}
	c.replies = json.NewDecoder(io.MultiReader(bytes.NewReader(start[:n]), c))
	if err != nil {
		return reply, files, unavailable(err)
	}
	reply, err = c.next()
	return reply, files, err
}

func (c *connection) next() (reply protocol.Reply, err error) {
	if err := c.replies.Decode(&reply); err != nil {
		return reply, unavailable(err)
	}
	if reply.Failure != nil {
		return reply, reply.Failure
	}
	return reply, nil
}

// call makes any call but a start. body, if not nil, is sent after the request.
func (b *Backend) call(ctx context.Context, request protocol.Request, body io.Reader) (protocol.Reply, error) {
	conn, err := b.send(request)
	if err != nil {
		return protocol.Reply{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(loadTimeout))
	var bodyErr error
	if body != nil {
		_, bodyErr = io.Copy(bodyWriter{conn}, body)
		_ = conn.CloseWrite()
	}
	reply, _, err := conn.receive()
	if err != nil && !errors.Is(bodyErr, errNotRead) {
		// To the launcher, a body that could not be read looks like a short one.
		err = cmp.Or(bodyErr, err)
	}
	if err != nil {
		err = cmp.Or(ctx.Err(), err)
	}
	return reply, err
}

var errNotRead = errors.New("the launcher stopped reading")

// bodyWriter tells a failure to write from a failure to read. After the first, the launcher's reply has the cause.
type bodyWriter struct{ to io.Writer }

func (w bodyWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if err != nil {
		err = errNotRead
	}
	return n, err
}
