package client

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Entry describes a file in a sandbox.
type Entry struct {
	// Path is absolute.
	Path string `json:"path"`
	// Type is file, folder, link or other.
	Type      string    `json:"type"`
	SizeBytes int64     `json:"size_bytes"`
	Mode      Mode      `json:"mode"`
	Modified  time.Time `json:"modified_at"`
	// Link is the target of a link.
	Link string `json:"link,omitempty"`
	// Encoding is base64 if Path and Link are, because one of them is not UTF-8.
	Encoding string `json:"encoding,omitempty"`
}

// EntryList is the answer to listing a folder.
type EntryList struct {
	Entries []Entry `json:"entries"`
}

// Move is the body of a move. Each path is absolute, or relative to the workspace.
type Move struct {
	From string `json:"from"`
	To   string `json:"to" jsonschema:"the new path, not the folder to move it into"`
}

// PutFile streams content to a path in a sandbox. In all these calls a path is absolute, or relative to the workspace.
func (c *Client) PutFile(ctx context.Context, id, path string, content io.Reader) error {
	return c.PutFileMode(ctx, id, path, 0, content)
}

// PutFileMode is [Client.PutFile] with the file's permission bits. With 0, a new file gets 0644 and a replaced one keeps its own.
func (c *Client) PutFileMode(ctx context.Context, id, path string, mode fs.FileMode, content io.Reader) error {
	route := filePath(id, "files", path)
	if mode != 0 {
		route += "?mode=" + string(ModeOf(mode))
	}
	return c.do(ctx, http.MethodPut, route, content, withHeader("Content-Type", "application/octet-stream"))
}

// GetFile opens a file in a sandbox. The caller closes it.
func (c *Client) GetFile(ctx context.Context, id, path string) (io.ReadCloser, error) {
	return c.open(ctx, filePath(id, "files", path))
}

// StatFile describes a path, without following a final link.
func (c *Client) StatFile(ctx context.Context, id, path string) (Entry, error) {
	return call[Entry](ctx, c, http.MethodGet, filePath(id, "stat", path), nil)
}

// ListFiles describes what a folder holds.
func (c *Client) ListFiles(ctx context.Context, id, path string) ([]Entry, error) {
	list, err := call[EntryList](ctx, c, http.MethodGet, filePath(id, "list", path), nil)
	return list.Entries, err
}

// MoveFile renames a file, link or folder.
func (c *Client) MoveFile(ctx context.Context, id, from, to string) error {
	return c.do(ctx, http.MethodPost, sandboxPath(id)+"/move", Move{From: from, To: to})
}

// DeleteFile removes a file, a link or an empty folder, and with recursive any folder.
func (c *Client) DeleteFile(ctx context.Context, id, path string, recursive bool) error {
	return c.do(ctx, http.MethodDelete, filePath(id, "files", path)+"?recursive="+strconv.FormatBool(recursive), nil)
}

// PutArchive unpacks a tar archive, plain or compressed with gzip or bzip2, into a folder, which is made if it is missing.
func (c *Client) PutArchive(ctx context.Context, id, folder string, archive io.Reader) error {
	return c.do(ctx, http.MethodPut, filePath(id, "archive", folder), archive, withHeader("Content-Type", "application/x-tar"))
}

// GetArchive opens what a folder holds, as a tar archive. The caller closes it.
func (c *Client) GetArchive(ctx context.Context, id, folder string) (io.ReadCloser, error) {
	return c.open(ctx, filePath(id, "archive", folder))
}

func filePath(id, route, path string) string {
	return sandboxPath(id) + "/" + route + "/" + strings.ReplaceAll(url.PathEscape(path), "%2F", "/")
}
