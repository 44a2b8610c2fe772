// Package decompress opens the compressed forms in which an archive may be uploaded.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"io"
)

// Reader reads gzip and bzip2, and passes anything else on.
func Reader(from io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(from)
	switch start, _ := buffered.Peek(10); { // an error comes again at the next read
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		return bzip2.NewReader(buffered), nil
	}
	return buffered, nil
}
