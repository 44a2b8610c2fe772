package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const (
	maxName = 255
	// maxListing bounds the names and link targets of one listing, together.
	maxListing = 8 << 20
	knownModes = fs.ModeType | fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
)

// resolvePath resolves a caller's path. A relative one may not leave the workspace.
func resolvePath(name string) (string, error) {
	clean := path.Clean(name)
	if !path.IsAbs(clean) {
		if clean == ".." || strings.HasPrefix(clean, "../") {
			return "", fmt.Errorf("%w: the path leaves the workspace", fs.ErrInvalid)
		}
		clean = path.Join(runner.Workspace, clean)
	}
	if !validText(clean) {
		return "", fmt.Errorf("%w: the path is too long or holds a NUL", fs.ErrInvalid)
	}
	return clean, nil
}

func validText(s string) bool { return len(s) < wire.MaxPath && !strings.Contains(s, "\x00") }

func validName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxName && !strings.ContainsAny(name, "/\x00")
}

func (c *client) beginFile(ctx context.Context, kind wire.Kind, request wire.Entry) (k *call, err error) {
	if request.Path, err = resolvePath(request.Path); err != nil {
		return nil, err
	}
	return c.begin(ctx, c.fileCalls, kind, &request)
}

// entry checks the guest's description of a file.
func (c *client) entry(f wire.Frame) (runner.Entry, error) {
	var e wire.Entry
	if err := c.decode(f, wire.KindEntry, &e); err != nil {
		return runner.Entry{}, err
	}
	mode := fs.FileMode(e.Mode)
	isLink := mode.Type() == fs.ModeSymlink
	if e.Size < 0 || e.Mode != int64(mode&knownModes) || !validText(e.Path) || !validText(e.Link) ||
		(e.Link != "" && !isLink) || e.NeedsVersion3() {
		return runner.Entry{}, c.violation("an impossible file")
	}
	return runner.Entry{Path: e.Path, Size: e.Size, Mode: mode, ModTime: time.Unix(0, e.ModTime), Link: e.Link}, nil
}

// describe reads the answer to a call about one path.
func (k *call) describe(name string) (runner.Entry, error) {
	f, err := k.next()
	if err != nil {
		return runner.Entry{}, err
	}
	entry, err := k.client.entry(f)
	entry.Path = name
	return entry, err
}

// Put reads content until EOF. A positive entry.Size must be its length.
func (c *client) Put(ctx context.Context, entry runner.Entry, content io.Reader) (err error) {
	if !validText(entry.Link) {
		return fmt.Errorf("%w: the link's target is too long or holds a NUL", fs.ErrInvalid)
	}
	request := wire.Entry{Path: entry.Path, Link: entry.Link, Mode: int64(entry.Mode), KeepMode: entry.KeepMode && !c.legacy}
	if !entry.ModTime.IsZero() {
		request.ModTime = entry.ModTime.UnixNano()
	}
	request.Owner = entry.Owner
	if entry.HardLink != "" {
		if entry.Link != "" || !entry.Mode.IsRegular() {
			return fmt.Errorf("%w: a hard link is a regular file", fs.ErrInvalid)
		}
		if request.HardLink, err = resolvePath(entry.HardLink); err != nil {
			return err
		}
	}
	if err := cmp.Or(checkUser(entry.Owner), c.requireVersion3(request.NeedsVersion3())); err != nil {
		return err
	}
	k, err := c.beginFile(ctx, wire.KindPut, request)
	if err != nil {
		return err
	}
	defer k.close()
	if entry.Mode.IsRegular() && entry.Link == "" && entry.HardLink == "" {
		if err := k.upload(content, entry.Size); err != nil {
			return err
		}
	}
	return k.expect(wire.KindOK, nil)
}

// upload returns only errors from reading the content. The guest's response says why a send failed.
func (k *call) upload(content io.Reader, size int64) error {
	buffer := make([]byte, wire.MaxPayload)
	var sent int64
	for content != nil {
		n, err := content.Read(buffer)
		if sent += int64(n); n > 0 && k.send(wire.KindData, buffer[:n]) != nil {
			return nil
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	if size > 0 && sent != size {
		return fmt.Errorf("%w: the content has %d bytes, not %d", io.ErrUnexpectedEOF, sent, size)
	}
	_ = k.send(wire.KindEnd, nil)
	return nil
}

func (c *client) Get(ctx context.Context, name string) (runner.Entry, io.ReadCloser, error) {
	k, err := c.beginFile(ctx, wire.KindGet, wire.Entry{Path: name})
	if err != nil {
		return runner.Entry{}, nil, err
	}
	entry, err := k.describe(name)
	if err == nil && !entry.Mode.IsRegular() {
		err = c.violation("content for what is not a file")
	}
	if err != nil {
		k.close()
		return runner.Entry{}, nil, err
	}
	return entry, &download{call: k, data: wire.Reader{Next: k.next}, left: entry.Size}, nil
}

type download struct {
	call *call
	data wire.Reader
	left int64
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.data.Read(p)
	if d.left -= int64(n); d.left < 0 || errors.Is(err, wire.ErrProtocol) {
		return 0, d.call.client.violation("a file's content is not as announced")
	}
	if errors.Is(err, io.EOF) && d.left > 0 {
		err = fmt.Errorf("the file shrank while it was read: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}

func (d *download) Close() error {
	d.call.close()
	return nil
}

func (c *client) Stat(ctx context.Context, name string) (runner.Entry, error) {
	k, err := c.beginFile(ctx, wire.KindStat, wire.Entry{Path: name})
	if err != nil {
		return runner.Entry{}, err
	}
	defer k.close()
	return k.describe(name)
}

// List returns entries sorted by name, and no name twice.
func (c *client) List(ctx context.Context, name string) ([]runner.Entry, error) {
	k, err := c.beginFile(ctx, wire.KindList, wire.Entry{Path: name})
	if err != nil {
		return nil, err
	}
	defer k.close()
	defer k.deadline().Stop() // for the whole listing, so that a slow trickle of entries cannot keep the call open
	entries := []runner.Entry{}
	for size := 0; len(entries) <= wire.MaxEntries && size <= maxListing; {
		f, err := k.next()
		if err != nil {
			return nil, err
		}
		if f.Kind == wire.KindOK {
			slices.SortFunc(entries, func(a, b runner.Entry) int { return strings.Compare(a.Path, b.Path) })
			return slices.CompactFunc(entries, func(a, b runner.Entry) bool { return a.Path == b.Path }), nil
		}
		entry, err := c.entry(f)
		if err != nil {
			return nil, err
		}
		if !validName(entry.Path) {
			return nil, c.violation("an impossible name in a folder")
		}
		size += len(entry.Path) + len(entry.Link)
		entries = append(entries, entry)
	}
	return nil, errTooLarge
}
