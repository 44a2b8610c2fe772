package sandboxes

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/decompress"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

func errBadArchive(format string, args ...any) error {
	return problem.New(http.StatusBadRequest, "invalid_archive", format, args...)
}

// archiveError converts a failure to read the upload.
func archiveError(err error) error {
	if _, known := errors.AsType[*problem.Error](err); known || err == nil || errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) {
		return err
	}
	return errBadArchive("the upload is not a whole tar archive, plain or compressed with gzip or bzip2")
}

// framingBytes is the most that an archive needs beside its files' content.
const framingBytes = admission.MaxTransferEntries*4*512 + admission.MaxTransferNamesBytes

// unpacker reads an archive's files, folders and links as entries below root, and refuses anything else.
type unpacker struct {
	root string
	// limit bounds the archive, as sent and decompressed. Headers alone could go on for ever.
	limit int64
}

func (u unpacker) unpack(ctx context.Context, upload io.Reader, put admission.Sink) error {
	plain, err := decompress.Reader(u.bounded(ctx, upload))
	if err != nil {
		return archiveError(err)
	}
	archive, earlier := tar.NewReader(u.bounded(ctx, plain)), map[string]runner.Entry{}
	content := iofunc.Reader(func(p []byte) (int, error) {
		n, err := archive.Read(p)
		return n, archiveError(err)
	})
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return archiveError(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		entry, err := checkEntry(header, u.root, earlier)
		if err != nil {
			return err
		}
		if earlier[entry.Path] = entry; entry.Path != u.root {
			if err := put(ctx, entry, content); err != nil {
				return err
			}
		}
	}
}

// bounded fails once it has passed the limit, or ctx has ended.
func (u unpacker) bounded(ctx context.Context, from io.Reader) io.Reader {
	left := u.limit
	return iofunc.Reader(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		if left < 0 {
			return 0, problem.New(http.StatusRequestEntityTooLarge, "transfer_too_large", "the transfer has more than %d bytes of archive; copy less at a time", u.limit)
		}
		n, err := from.Read(p)
		left -= int64(n)
		return n, err
	})
}

// checkEntry checks one entry, given what this archive has made before it.
func checkEntry(header *tar.Header, root string, earlier map[string]runner.Entry) (runner.Entry, error) {
	entry := runner.Entry{Path: path.Join(root, header.Name), Mode: fs.FileMode(header.Mode).Perm(), ModTime: header.ModTime}
	name := problem.Shorten(header.Name)
	if slices.Contains(strings.Split(header.Name, "/"), "..") || len(entry.Path) > maxPathBytes {
		return entry, errBadArchive(`the entry %q is too long, or has ".." in its path`, name)
	}
	for dir := entry.Path; dir != root; dir = path.Dir(dir) {
		if earlier[dir].Link != "" && (dir != entry.Path || header.Typeflag == tar.TypeDir) {
			return entry, errBadArchive("the entry %q lies behind a symbolic link of the same archive", name)
		}
	}
	switch kind := header.Typeflag; {
	case kind == tar.TypeDir:
		entry.Mode |= fs.ModeDir
	case entry.Path == root:
		return entry, errBadArchive("the entry %q has no name", name)
	case kind == tar.TypeReg || kind == tar.TypeGNUSparse:
		entry.Size = header.Size
	case kind == tar.TypeSymlink && header.Linkname != "":
		entry.Mode, entry.Link = entry.Mode|fs.ModeSymlink, header.Linkname
	case kind == tar.TypeLink:
		// It counts as a file of its target's size, so that policy never sees less than a program will.
		target, found := earlier[path.Join(root, header.Linkname)]
		if !found || !target.Mode.IsRegular() || target.Path == entry.Path {
			return entry, errBadArchive("the entry %q is a hard link to something other than an earlier file of the same archive", name)
		}
		entry.HardLink, entry.Size, entry.Mode = target.Path, target.Size, target.Mode
	default:
		return entry, errBadArchive("the entry %q is not a file, folder or link", name)
	}
	return entry, nil
}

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
