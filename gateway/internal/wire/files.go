package wire

import (
	"encoding/base64"
	"io/fs"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/runner"
)

// FileType names the type of a file.
func FileType(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return runner.TypeFile
	case mode.IsDir():
		return runner.TypeFolder
	case mode.Type() == fs.ModeSymlink:
		return runner.TypeLink
	}
	return runner.TypeOther
}

// Entry converts the description of a file.
func Entry(e runner.Entry) client.Entry {
	entry := client.Entry{Type: FileType(e.Mode), Mode: client.ModeOf(e.Mode.Perm()), Modified: e.ModTime.UTC()}
	if e.Mode.IsRegular() {
		entry.SizeBytes = e.Size
	}
	entry.Path, entry.Link, entry.Encoding = encodeNames(e.Path, e.Link)
	return entry
}

// Change converts a difference between a disk and its image.
func Change(c runner.Change) client.Change {
	change := client.Change{Kind: c.Kind, Type: c.Type, SizeBytes: c.SizeBytes, SHA256: c.SHA256}
	if c.Kind != runner.ChangeDeleted {
		change.Mode = client.ModeOf(fs.FileMode(c.Mode))
	}
	change.Path, change.Link, change.Encoding = encodeNames(c.Path, c.Link)
	return change
}

// encodeNames keeps every byte of a path and a link's target, which JSON would replace.
func encodeNames(path, link string) (_, _, encoding string) {
	if utf8.ValidString(path) && utf8.ValidString(link) {
		return path, link, ""
	}
	return base64.StdEncoding.EncodeToString([]byte(path)), base64.StdEncoding.EncodeToString([]byte(link)), client.EncodingBase64
}
