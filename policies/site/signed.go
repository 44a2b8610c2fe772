package site

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path"
)

// CheckSigned fails unless an archive looks like a signed bundle. It has no key, and so verifies nothing.
func CheckSigned(archive []byte) error {
	if unzipped, err := gzip.NewReader(bytes.NewReader(archive)); err == nil {
		files := tar.NewReader(io.LimitReader(unzipped, 2*maxPolicyBytes))
		for file, err := files.Next(); err == nil; file, err = files.Next() {
			if path.Join("/", file.Name) == "/.signatures.json" {
				return nil
			}
		}
	}
	return errors.New("it is not a signed bundle")
}
