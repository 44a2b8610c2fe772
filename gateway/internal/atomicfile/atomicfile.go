// Package atomicfile replaces files so that a crash leaves the old content or the new.
// Once a call has returned, the new content survives a crash.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write creates or replaces a file. Its mode is 0600, whatever the umask and the mode of the old file.
func Write(path string, data []byte) error {
	// renameio.WriteFile would keep the old file's mode, and could put a key in the system's temporary folder.
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it only acts after a failure, which is the error to report
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the files that were created in a folder, or renamed into it, survive a crash.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
