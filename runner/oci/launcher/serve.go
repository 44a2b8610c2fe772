//go:build linux

package launcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

const (
	// requestTimeout bounds sending a request or taking a reply, and loadTimeout sending an image.
	requestTimeout = 30 * time.Second
	loadTimeout    = 30 * time.Minute
	// acceptPause lets calls finish when the launcher has run out of file descriptors.
	acceptPause = 100 * time.Millisecond
)

// runningContainer is how a sweep ends a container.
type runningContainer struct {
	conn    io.Closer
	removed <-chan struct{}
}

// listen replaces a socket that nothing listens on any more. Only the given user, and root, can connect.
func listen(path string, uid int) (*net.UnixListener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := net.Dial("unix", path)
		if err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("another launcher listens at %s", path)
		}
		if errors.Is(err, unix.ECONNREFUSED) {
			_ = os.Remove(path) // listening fails, with the reason, if it is still there
		}
	}
	defer unix.Umask(unix.Umask(0o177))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	if err := os.Lchown(path, uid, -1); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// serve returns once ctx has ended and every container is removed.
func (l *launcher) serve(ctx context.Context, listener *net.UnixListener) error {
	var calls sync.WaitGroup
	defer calls.Wait()
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.AcceptUnix()
		if err == nil {
			calls.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				l.handle(conn)
			})
		} else if ctx.Err() != nil {
			return nil
		} else {
			l.log.Warn("accepting a connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

func (l *launcher) handle(conn *net.UnixConn) {
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout)) // a closed connection fails the read
	owner, request, rest, err := l.readRequest(conn)
	var boot *bootFiles
	if err == nil {
		boot, err = receiveBootFiles(request.Boot, rest)
		defer boot.close()
	}
	var reply protocol.Reply
	switch {
	case err != nil:
	case request.Call == protocol.CallStart && request.Launch != nil:
		err = l.serveContainer(conn, owner, request.Launch.Runner(), boot)
	case request.Call == protocol.CallFacts:
		reply.Facts = l.factsFor(owner)
	case request.Call == protocol.CallSweep:
		reply.Removed, err = l.sweep(request.Gateway, request.Before)
	case request.Call == protocol.CallListImages:
		reply.Images, err = l.listImages()
	case request.Call == protocol.CallLoadImage && request.Image.Runner().Pinned():
		_ = conn.SetReadDeadline(time.Now().Add(loadTimeout))
		err = l.store.Load(request.Image, rest)
	case request.Call == protocol.CallRemoveImage && request.Image.Runner().Pinned():
		reply.Removed, err = l.removeImage(request.Image)
	case request.Call == protocol.CallChanges:
		err = l.sendChanges(conn, owner, request.Disk, boot)
	case request.Call == protocol.CallSnapshot:
		err = l.disks.Snapshot(whileOpen(conn), owner, request.Disk, request.Copy)
	case request.Call == protocol.CallListDisks:
		reply.Disks, err = l.disks.List(owner)
	case request.Call == protocol.CallRemoveDisk:
		err = l.disks.Remove(whileOpen(conn), owner, request.Disk)
	default:
		err = fmt.Errorf("%.32q is not a call with the fields that it needs", request.Call)
	}
	if errors.Is(err, runner.ErrUnenforced) {
		l.log.Warn("refused a launch", "gateway", request.Gateway, "error", err)
	}
	reply.Failure = protocol.FailureOf(err)
	_ = send(conn, reply, nil) // the caller has gone
}

func (l *launcher) readRequest(conn *net.UnixConn) (disk.Owner, protocol.Request, io.Reader, error) {
	uid, err := protocol.PeerUID(conn)
	if err != nil {
		return disk.Owner{}, protocol.Request{}, nil, err
	}
	if uid != 0 && uid != l.config.UID {
		l.log.Warn("refused a connection", "uid", uid)
		return disk.Owner{}, protocol.Request{}, nil, fmt.Errorf("the launcher does not serve the user %d", uid)
	}
	request, rest, err := protocol.ReadRequest(conn)
	if err == nil && !gatewayName.MatchString(request.Gateway) {
		err = fmt.Errorf("%.64q cannot name a gateway", request.Gateway)
	}
	return disk.Owner{UID: uid, Gateway: request.Gateway}, request, rest, err
}

func send(conn *net.UnixConn, reply protocol.Reply, files []*os.File) error {
	line, err := json.Marshal(reply)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(requestTimeout)) // a closed connection fails the write
	n, _, err := conn.WriteMsgUnix(line, rights, nil)
	if err == nil && n < len(line) {
		_, err = conn.Write(line[n:])
	}
	return err
}

// serveContainer starts a container, and removes it when the gateway's side of the connection ends or the deadline passes.
func (l *launcher) serveContainer(conn *net.UnixConn, owner disk.Owner, launch runner.Launch, boot *bootFiles) error {
	if err := l.check(launch, boot); err != nil {
		return err
	}
	c, removed := l.newContainer(owner, launch.Deadline), make(chan struct{})
	defer close(removed)
	l.mu.Lock()
	l.running[c] = runningContainer{conn, removed}
	l.mu.Unlock()
	ctx, cancel := context.WithDeadline(whileOpen(conn), launch.Deadline)
	defer cancel()
	err := l.start(ctx, c, launch, boot)
	// A new disk is not kept unless its container starts.
	made := c.disk != nil && launch.Disk != nil && !launch.Disk.Resume
	if err == nil {
		err = send(conn, protocol.Reply{Counters: c.counters}, c.files)
	}
	if err == nil {
		closeAll(c.files)
		<-ctx.Done()
	}
	if failure := l.destroy(c); failure != nil {
		l.log.Error("a container was not removed, and is left for a sweep", "container", c.name, "error", failure)
		return errors.Join(err, failure)
	}
	l.forget(c)
	if err != nil && made {
		err = errors.Join(err, l.disks.Remove(context.Background(), owner, launch.Disk.ID))
	}
	return err
}

func (l *launcher) forget(c *container) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.running, c)
}

// sweep removes a gateway's containers whose deadline is before the given time, and whatever dead launchers left.
func (l *launcher) sweep(gateway string, before time.Time) ([]string, error) {
	leftoverErr := errors.Join(l.removeLeftovers(), l.store.RemoveAbandoned())
	l.mu.Lock()
	leftovers, due, ends := l.leftovers, []*container{}, map[*container]runningContainer{}
	l.leftovers = nil
	for c, end := range l.running {
		if c.owner.Gateway == gateway && c.deadline.Before(before) {
			due, ends[c] = append(due, c), end
			_ = end.conn.Close()
		}
	}
	l.mu.Unlock()
	removed, err := runner.RemoveEach(due, func(c *container) (string, error) {
		<-ends[c].removed
		err := l.destroy(c) // in case the first attempt failed
		if err == nil {
			l.forget(c)
		}
		return c.name, err
	})
	return append(leftovers, removed...), errors.Join(leftoverErr, err)
}
