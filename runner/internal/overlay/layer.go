//go:build linux

package overlay

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// File is a folder or a regular file of the layer between the image and the disk.
type File struct {
	Path string
	Entry
	Content []byte
}

// WriteLayer makes a layer in a new folder. A folder comes before what it holds. owner gives the ids to store for a file.
func WriteLayer(dir string, files []File, owner func(Entry) (uid, gid int)) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for _, file := range files {
		var err error
		name := dir + file.Path
		if file.is(unix.S_IFDIR) {
			err = os.MkdirAll(name, 0o700)
		} else {
			err = os.WriteFile(name, file.Content, 0o600)
		}
		uid, gid := owner(file.Entry)
		if err = errors.Join(err, os.Chown(name, uid, gid), unix.Chmod(name, file.Mode&^unix.S_IFMT)); err != nil {
			return err
		}
	}
	return nil
}
