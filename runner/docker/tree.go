package docker

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// linkMemory bounds what one walk remembers of the files that it has passed, for the hard links that may follow.
	linkMemory = 64 << 20
	// fileOverhead is about what one remembered file takes.
	fileOverhead = 256
)

// fingerprint stands for a file's type, content, mode and owner. Times are left out, since a program can set them.
type fingerprint [sha256.Size]byte

func (f fingerprint) String() string { return hex.EncodeToString(f[:]) }

// treeFile is one path in a container's root. Its Kind is not set.
type treeFile struct {
	runner.Change
	fingerprint fingerprint
}

func describe(header *tar.Header, content io.Reader) (treeFile, error) {
	file := runner.Change{Path: path.Clean("/" + header.Name), Type: runner.TypeOther, Mode: header.Mode & 0o7777}
	switch header.Typeflag {
	case tar.TypeDir:
		file.Type = runner.TypeFolder
	case tar.TypeSymlink:
		file.Type, file.Link = runner.TypeLink, header.Linkname
	case tar.TypeReg:
		sum := sha256.New()
		if _, err := io.CopyN(sum, content, header.Size); err != nil {
			return treeFile{}, fmt.Errorf("reading %q: %w", file.Path, err)
		}
		file.Type, file.SizeBytes, file.SHA256 = runner.TypeFile, header.Size, hex.EncodeToString(sum.Sum(nil))
	}
	return treeFile{file, sha256.Sum256(fmt.Appendln(nil, header.Typeflag, file.Mode, header.Uid, header.Gid, file.SHA256, file.Link))}, nil
}

// walkTree calls each for every entry of an exported root. A hard link is given as the file that it names.
// It fails once the files add up to more than maxBytes: an export has every hole of a sparse file, and cannot skip.
func walkTree(export io.Reader, maxBytes int64, each func(treeFile) error) error {
	entries, passed, memory := tar.NewReader(export), map[string]treeFile{}, 0
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean("/" + header.Name)
		if header.Size < 0 || header.Size > maxBytes {
			return fmt.Errorf("%w: at %q its files add up to far more than its size", runner.ErrChangesCut, name)
		}
		maxBytes -= header.Size
		file, known := passed[path.Clean("/"+header.Linkname)]
		if header.Typeflag != tar.TypeLink {
			if file, err = describe(header, entries); err != nil {
				return err
			}
			if memory += fileOverhead + len(name) + len(file.Link); memory <= linkMemory {
				passed[name] = file
			}
		} else if !known {
			return fmt.Errorf("there are too many files to follow the hard link %q", name)
		}
		if file.Path = name; name == "/" {
			continue
		}
		if err := each(file); err != nil {
			return err
		}
	}
}
