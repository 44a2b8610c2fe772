//go:build linux

package store

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/moby/go-archive"
	"github.com/moby/go-archive/chrootarchive"
	"github.com/moby/go-archive/compression"
	"golang.org/x/sys/unix"
)

// Limits bound one image.
type Limits struct {
	// Bytes and Entries count the files of all its layers.
	Bytes, Entries int64
	// FreeBytes is what unpacking must leave free on the disk.
	FreeBytes int64
	// Promised, if not nil, returns how much more of the disk is set aside for others.
	Promised func() int64
}

// DefaultLimits leave room for the audit log, which may be on the same disk.
func DefaultLimits() Limits { return Limits{Bytes: 64 << 30, Entries: 4 << 20, FreeBytes: 1 << 30} }

// budget is what is left of the limits.
type budget struct {
	Limits
	dir            string
	bytes, entries int64
}

// spend is called before an entry is written.
func (b *budget) spend(size int64) error {
	if b.entries++; b.entries > b.Entries || size > b.Bytes-b.bytes {
		return fmt.Errorf("the image has more than %d bytes or %d files", b.Bytes, b.Entries)
	}
	b.bytes += size
	return b.requireRoom(size)
}

func (b *budget) requireRoom(size int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(b.dir, &disk); err != nil {
		return err
	}
	free := int64(disk.Bavail) * disk.Bsize
	if b.Promised != nil {
		free -= b.Promised()
	}
	if free-size < b.FreeBytes {
		return fmt.Errorf(`the image would leave under %d MiB free in %s; make room, or run "sallyport image prune"`, b.FreeBytes>>20, b.dir)
	}
	return nil
}

// applyLayer has the library unpack a layer, from a thread whose root is the image's, so that no link leads out of it.
func applyLayer(root string, blob io.Reader, budget *budget) error {
	layer, err := decompress(bufio.NewReaderSize(blob, 1<<20))
	if err != nil {
		return err
	}
	defer layer.Close()
	r, w := io.Pipe()
	filtered := make(chan error, 1)
	go func() {
		err := filter(tar.NewWriter(w), tar.NewReader(layer), budget)
		_ = w.CloseWithError(err)
		filtered <- err
	}()
	_, err = chrootarchive.ApplyUncompressedLayer(root, r, &archive.TarOptions{BestEffortXattrs: true})
	_ = r.Close()
	if cause := <-filtered; !errors.Is(cause, io.ErrClosedPipe) {
		err = cmp.Or(cause, err)
	}
	return err
}

// decompress does without the library's own function, which would run other programs as root on the layer.
func decompress(blob *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := blob.Peek(10) // a shorter blob is no compressed stream
	switch compression.Detect(magic) {
	case compression.None:
		return io.NopCloser(blob), nil
	case compression.Gzip:
		return gzip.NewReader(blob)
	case compression.Zstd:
		decoder, err := zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return nil, errors.New("it is not plain, gzip or zstd")
	}
}

// filter copies a layer within the budget, without what would give privileges on the host:
// devices, set-id bits on files, file capabilities, and the attributes that overlayfs obeys.
func filter(to *tar.Writer, from *tar.Reader, budget *budget) error {
	buffer := make([]byte, 256<<10)
	for {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return to.Close()
		} else if err != nil {
			return err
		}
		if len(header.Name) > unix.PathMax {
			return fmt.Errorf("the name %.64q... is longer than %d bytes", header.Name, unix.PathMax)
		}
		if err := budget.spend(max(header.Size, 0)); err != nil {
			return err
		}
		switch header.Typeflag {
		case tar.TypeChar, tar.TypeBlock, tar.TypeXGlobalHeader:
			continue
		case tar.TypeGNUSparse:
			header.Typeflag = tar.TypeReg
		}
		if header.Typeflag != tar.TypeDir {
			header.Mode &^= unix.S_ISUID | unix.S_ISGID
		}
		maps.DeleteFunc(header.PAXRecords, func(key, _ string) bool { return !strings.HasPrefix(key, "SCHILY.xattr.user.") })
		header.Xattrs, header.Format = nil, tar.FormatPAX //nolint:staticcheck // the reader fills this old field too
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(to, from, buffer); err != nil {
			return err
		}
	}
}
