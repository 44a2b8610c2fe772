//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/glob"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// maxVisited bounds a walk. One that passes a bound fails; it is never cut short in silence.
const maxVisited = 200_000

type collector struct {
	stream                *wire.Stream
	bytesLeft             int64
	files, visited, depth int
}

// collect sends the regular files under root that match, without following any link.
func (d disk) collect(stream *wire.Stream, root string, p *wire.Program) error {
	if len(p.Collect) == 0 {
		return nil
	}
	c := &collector{stream: stream, bytesLeft: p.CollectBytes}
	return c.walk(file{d, unix.AT_FDCWD}, root, "", glob.New(p.Collect))
}

func (c *collector) walk(parent file, name, relative string, patterns glob.Set) error {
	folder, _, err := parent.disk.open(unix.S_IFDIR, parent.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer folder.close()
	names, err := folder.names()
	if err != nil {
		return err
	}
	c.depth++
	defer func() { c.depth-- }()
	if c.visited += len(names); c.visited > maxVisited || c.depth > wire.MaxDepth {
		return wire.FailedTooLarge
	}
	slices.Sort(names)
	for _, name := range names {
		err := c.visit(folder, name, path.Join(relative, name), patterns.Enter(name))
		if err != nil && !errors.Is(err, unix.ENOENT) { // a process in the background may remove files
			return err
		}
	}
	return nil
}

func (c *collector) visit(folder file, name, relative string, patterns glob.Set) error {
	if !patterns.CanDescend() && !patterns.Matched() {
		return nil
	}
	entry, err := folder.describe(name)
	switch mode := fs.FileMode(entry.Mode); {
	case err != nil:
		return err
	case mode.IsDir() && patterns.CanDescend():
		return c.walk(folder, name, relative, patterns)
	case !mode.IsRegular() || !patterns.Matched():
		return nil
	}
	f, st, err := folder.disk.open(unix.S_IFREG, folder.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer f.close()
	c.files++
	if c.bytesLeft -= st.Size; c.bytesLeft < 0 || c.files > wire.MaxCollected || len(relative) >= wire.MaxPath {
		return wire.FailedTooLarge
	}
	return f.send(c.stream, entryOf(relative, &st))
}
