package signing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readSmallFile reads a regular file of at most limit bytes. It does not wait on a pipe.
func readSmallFile(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is larger than %d bytes", path, limit)
	}
	content := make([]byte, info.Size())
	_, err = io.ReadFull(file, content)
	return content, err
}

// decodeText returns text as UTF-8 without a byte order mark. It turns CRLF into LF,
// so that the digest of the trust configuration does not depend on line ends.
func decodeText(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it cannot fail: bad UTF-16 becomes U+FFFD
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
}

// toJSON is for values made of strings, numbers, booleans and digests, which cannot fail to encode.
func toJSON(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

// createFile durably creates a file with mode 0600, which appears complete or not at all. It fails if the file exists.
func createFile(path string, content []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := renameio.TempFile(dir, path)
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // a leftover is hidden and private
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	// A rename would replace an existing key, and a link cannot.
	if err := os.Link(file.Name(), path); err != nil {
		return err
	}
	return syncFolder(dir)
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
