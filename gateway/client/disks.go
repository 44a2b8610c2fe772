package client

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// Change is one path at which a sandbox's disk differs from its image.
type Change struct {
	Path string `json:"path"`
	// Kind is added, changed or deleted. A deleted folder stands for all that it held.
	Kind string `json:"kind"`
	// Type is file, folder, link or other. It and the rest are left out for a deletion.
	Type      string `json:"type,omitempty"`
	Mode      Mode   `json:"mode,omitempty"`
	SizeBytes int64  `json:"size_bytes,omitempty"`
	// SHA256 is that of a file. It is left out for one that was being written, and once sparse files and hard links add up to more than the disk.
	SHA256 string `json:"sha256,omitempty"`
	Link   string `json:"link,omitempty"`
	// Encoding is base64 if Path and Link are, because one of them is not UTF-8.
	Encoding string `json:"encoding,omitempty"`
}

// ChangeList is the answer to listing changes.
type ChangeList struct {
	Changes []Change `json:"changes"`
	// Truncated says that there are more than a list may hold.
	Truncated bool `json:"truncated"`
}

// Snapshot is a copy of a sandbox's disk, from which its owner can start others.
type Snapshot struct {
	// ID is that of its decision.
	ID        string    `json:"id"`
	Sandbox   string    `json:"sandbox"`
	Image     Image     `json:"image"`
	SizeBytes int64     `json:"size_bytes"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// SnapshotRequest is the body of a call that takes a snapshot.
type SnapshotRequest struct {
	TTL string `json:"ttl,omitempty" jsonschema:"how long to keep it, such as 2h; by default as long as policy allows"`
}

// SnapshotList is the answer to listing snapshots.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
}

// Changes lists what was added, changed and deleted on a sandbox's disk.
func (c *Client) Changes(ctx context.Context, id string) (ChangeList, error) {
	return call[ChangeList](ctx, c, http.MethodGet, sandboxPath(id)+"/changes", nil)
}

// CreateSnapshot copies a sandbox's disk. The answer has [Response.Snapshot].
func (c *Client) CreateSnapshot(ctx context.Context, id string, req SnapshotRequest, options ...Option) (Response, error) {
	return call[Response](ctx, c, http.MethodPost, sandboxPath(id)+"/snapshots", req, options...)
}

// Snapshots lists the caller's snapshots, oldest first.
func (c *Client) Snapshots(ctx context.Context) ([]Snapshot, error) {
	list, err := call[SnapshotList](ctx, c, http.MethodGet, "/v1/snapshots", nil)
	return list.Snapshots, err
}

// DeleteSnapshot removes a snapshot. The sandboxes that started from it keep their files.
func (c *Client) DeleteSnapshot(ctx context.Context, snapshot string) error {
	return c.do(ctx, http.MethodDelete, "/v1/snapshots/"+url.PathEscape(snapshot), nil)
}
