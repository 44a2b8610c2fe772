//go:build linux

package disk

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// TreeSize is what a folder's files take in a file system.
type TreeSize struct{ Bytes, Inodes int64 }

// MeasureTree counts each name of a hard-linked file, and a block for each file's attributes and its place in its folder.
func MeasureTree(root string) (size TreeSize, err error) {
	err = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size.Bytes, size.Inodes = size.Bytes+info.Size()+2*blockBytes, size.Inodes+1
		}
		return err
	})
	return size, err
}

// WriteTree makes a file system with a folder's files, for a virtual machine to read. What it does not use stays a hole.
func (f Formatter) WriteTree(file *os.File, root string, size TreeSize) error {
	const spareBytes, spareInodes = 16 << 20, 64
	if err := file.Truncate(size.Bytes + size.Bytes/8 + spareBytes); err != nil {
		return err
	}
	if err := f.run(file, "-N", strconv.FormatInt(size.Inodes+size.Inodes/8+spareInodes, 10), "-d", root); err != nil {
		return fmt.Errorf("making a disk of the image: %w", err)
	}
	return nil
}
