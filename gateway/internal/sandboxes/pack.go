package sandboxes

import (
	"archive/tar"
	"bufio"
	"context"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// source is the files of a get. See [admission.Files].
type source interface {
	Entries() []runner.Entry
	Read(ctx context.Context, index int, deliver func(size int64, content io.Reader) error) error
}

// packer writes an archive that is safe to unpack carelessly: it has only files, folders
// and symbolic links, all below its root, none set-uid. The links come last, deepest
// first, so that nothing is made through one, even where two names mean one file.
type packer struct {
	// name is what the archive calls its root, and user, as "uid:gid", owns every entry.
	name, user string
}

func (p packer) pack(ctx context.Context, to io.Writer, files source) error {
	// The buffer also lets an early failure be reported as an error.
	buffer := bufio.NewWriterSize(to, 64<<10)
	w, entries := tar.NewWriter(buffer), files.Entries()
	for i, e := range entries {
		var err error
		switch header := p.header(entries[0].Path, e); e.Mode.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
			err = w.WriteHeader(header)
		case 0:
			err = files.Read(ctx, i, func(size int64, content io.Reader) error {
				header.Typeflag, header.Size = tar.TypeReg, size
				if err := w.WriteHeader(header); err != nil {
					return err
				}
				_, err := io.Copy(w, content)
				return err
			})
		}
		if err != nil {
			return err
		}
	}
	for _, e := range slices.Backward(entries) {
		if e.Mode.Type() != fs.ModeSymlink {
			continue
		}
		header := p.header(entries[0].Path, e)
		header.Typeflag, header.Linkname = tar.TypeSymlink, e.Link
		if err := w.WriteHeader(header); err != nil {
			return err
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

func (p packer) header(root string, e runner.Entry) *tar.Header {
	header := &tar.Header{Name: p.name, Mode: int64(e.Mode.Perm()), ModTime: e.ModTime.Truncate(time.Second)}
	if e.Path != root {
		header.Name += e.Path[len(strings.TrimSuffix(root, "/")):]
	}
	uid, gid, _ := strings.Cut(p.user, ":")
	header.Uid, _ = strconv.Atoi(uid) // the back end starts only numeric users
	header.Gid, _ = strconv.Atoi(gid)
	return header
}
