package cli

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/go-archive"
)

// downloadedBits are the permission bits that a file from a sandbox may keep.
const downloadedBits = 0o755

// tarStream returns the archive that write makes. A failure of write fails the reader, before the archive's end.
func tarStream(write func(*tar.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		out := tar.NewWriter(writer)
		err := write(out)
		if err == nil {
			err = out.Close()
		}
		writer.CloseWithError(err)
	}()
	return reader
}

// packFolder archives what a folder holds, with links as links. The packer of go-archive
// passes over a file that it cannot read, and [tar.Writer.AddFS] fails at a socket.
func packFolder(folder string, skipped func(name string)) io.ReadCloser {
	return tarStream(func(out *tar.Writer) error {
		// The slash follows a link to the folder itself.
		return filepath.WalkDir(folder+"/", func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
				skipped(name)
				return nil
			}
			relative, err := filepath.Rel(folder, name)
			if err != nil || relative == "." {
				return err
			}
			return packEntry(out, name, relative, entry)
		})
	})
}

func packEntry(out *tar.Writer, name, relative string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: relative, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
	switch {
	case info.IsDir():
		header.Typeflag, header.Name = tar.TypeDir, relative+"/"
		return out.WriteHeader(header)
	case !info.Mode().IsRegular():
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(name); err != nil {
			return err
		}
		return out.WriteHeader(header)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(out, file, header.Size); err != nil {
		return fmt.Errorf("packing %s: %w", name, err)
	}
	return nil
}

// unpackFolder unpacks an archive from a sandbox. The library keeps every write below folder, whatever links are there.
func unpackFolder(source io.Reader, folder string, skipped func(name string)) error {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	plain := tarStream(func(out *tar.Writer) error { return copyPlain(out, tar.NewReader(source), skipped) })
	defer plain.Close()
	if err := archive.Unpack(plain, folder, &archive.TarOptions{NoLchown: true, NoOverwriteDirNonDir: true}); err != nil {
		return fmt.Errorf("unpacking into %s, which may now hold a part of the copy: %w", folder, err)
	}
	return nil
}

// copyPlain copies files, folders and links with nothing that gives a privilege, since the library would keep it all.
func copyPlain(out *tar.Writer, in *tar.Reader, skipped func(name string)) error {
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		plain := &tar.Header{Typeflag: header.Typeflag, Name: header.Name, Linkname: header.Linkname, Mode: header.Mode & downloadedBits, ModTime: header.ModTime}
		switch header.Typeflag {
		case tar.TypeReg:
			plain.Size = header.Size
		case tar.TypeDir:
			plain.Mode |= 0o700 // or its own files could not be written
		case tar.TypeSymlink, tar.TypeLink:
		default:
			skipped(header.Name)
			continue
		}
		if err := out.WriteHeader(plain); err != nil {
			return err
		}
		if _, err := io.CopyN(out, in, plain.Size); err != nil {
			return err
		}
	}
}
