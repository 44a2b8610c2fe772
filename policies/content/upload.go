package content

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"slices"
)

// Upload collects as much of an upload's regular files as is within the limits, while they pass by.
type Upload struct {
	// Files has one element for each of the first [Request.Uploads].
	Files []UploadedFile `json:"files"`
	// NotRecorded says that the log keeps only the upload's digest.
	NotRecorded bool `json:"not_recorded,omitempty"`

	bytes  int64
	byPath map[string]UploadedFile
}

// UploadedFile has no Data if it is over a limit.
type UploadedFile struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
	Data   []byte `json:"data,omitempty"`
	// Shebang is then its start, if that names an interpreter.
	Shebang []byte `json:"shebang,omitempty"`
}

// Bytes is the size of what has been kept. It is 0 for nil.
func (u *Upload) Bytes() int64 {
	if u == nil {
		return 0
	}
	return u.bytes
}

// Keeps reports whether the next file will be held in memory, if it has that size.
func (u *Upload) Keeps(size int64) bool {
	return len(u.Files) < MaxUploadItems && size <= MaxItemBytes && u.bytes+size <= MaxTotalBytes
}

// Add takes the next file. It is a hard link to an earlier one if linkTo is not empty, and data is then not read.
func (u *Upload) Add(path string, size int64, linkTo string, data io.Reader) error {
	if len(u.Files) == MaxUploadItems {
		return nil
	}
	file, keeps, digest := UploadedFile{}, u.Keeps(size), sha256.New()
	switch {
	case linkTo != "":
		file = u.byPath[linkTo]
	case keeps:
		file.Data = make([]byte, size)
		if _, err := io.ReadFull(data, file.Data); err != nil {
			return err
		}
		file.SHA256 = digestOf(file.Data)
	default:
		buffered := bufio.NewReader(io.LimitReader(data, size))
		start, _ := buffered.Peek(maxShebangBytes) // an error comes again at the next read
		file.Shebang = shebang(start)
		if n, err := buffered.WriteTo(digest); n < size {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		file.SHA256 = hex.EncodeToString(digest.Sum(nil))
	}
	if file.Path = path; !keeps && file.Data != nil {
		file.Data, file.Shebang = nil, shebang(file.Data)
	}
	if u.byPath == nil {
		u.byPath = map[string]UploadedFile{}
	}
	u.byPath[path] = file
	u.Files, u.bytes = append(u.Files, file), u.bytes+int64(len(file.Data))
	return nil
}

func shebang(data []byte) []byte {
	if !bytes.HasPrefix(data, []byte("#!")) {
		return nil
	}
	return slices.Clone(data[:min(len(data), maxShebangBytes)])
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
