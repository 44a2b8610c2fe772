package e2b

import (
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// entryInfo has no owner and no group, which the guest does not report.
type entryInfo struct {
	Name        string    `json:"name"`
	Path        string    `json:"path"`
	Type        string    `json:"type"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Modified    time.Time `json:"modifiedTime"`
	Link        string    `json:"symlinkTarget,omitempty"`
}

func describeEntry(e runner.Entry) entryInfo {
	entry := entryInfo{
		Name: path.Base(e.Path), Path: e.Path, Type: "FILE_TYPE_FILE", Size: e.Size, Link: e.Link,
		Mode: uint32(e.Mode.Perm()), Permissions: (e.Mode.Type() | e.Mode.Perm()).String(), Modified: e.ModTime.UTC(),
	}
	switch e.Mode.Type() { //nolint:exhaustive // the protocol calls any other a file
	case fs.ModeDir:
		entry.Type = "FILE_TYPE_DIRECTORY"
	case fs.ModeSymlink:
		entry.Type = "FILE_TYPE_SYMLINK"
	}
	return entry
}

type pathRequest struct {
	Path string `json:"path"`
}

func (d *door) stat(k *call, asked pathRequest) (object, error) {
	name, err := k.path(asked.Path)
	if err != nil {
		return nil, err
	}
	entry, err := d.Service.StatEntry(k.ctx, k.who, k.id, name)
	if problem.Is(err, "wrong_file_type") { // a file stands where one of its folders should
		p := problem.From(err)
		p.Status, p.Code, p.Detail = http.StatusNotFound, "file_not_found", "the sandbox has no such file"
		err = p
	}
	entry.Path = name
	return object{"entry": describeEntry(entry)}, naming(name, err)
}

type listRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

func (d *door) listFolder(k *call, asked listRequest) (object, error) {
	name, err := k.path(asked.Path)
	if err != nil {
		return nil, err
	}
	found, err := d.Service.ListTree(k.ctx, k.who, k.id, name, int(max(asked.Depth, 1)))
	entries := []entryInfo{}
	for _, entry := range slices.SortedFunc(slices.Values(found), func(a, b runner.Entry) int { return cmp.Compare(a.Path, b.Path) }) {
		entries = append(entries, describeEntry(entry))
	}
	return object{"entries": entries}, naming(name, err)
}

func (d *door) makeFolder(k *call, asked pathRequest) (object, error) {
	name, err := k.path(asked.Path)
	if err != nil {
		return nil, err
	}
	made, err := d.Service.MakeFolder(k.ctx, k.who, k.id, name)
	if err == nil && !made {
		return nil, connect.NewError(connect.CodeAlreadyExists, errors.New("the folder exists"))
	}
	return object{"entry": object{"name": path.Base(name), "path": name, "type": "FILE_TYPE_DIRECTORY"}}, naming(name, err)
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func (d *door) move(k *call, asked moveRequest) (object, error) {
	from, err := k.path(asked.Source)
	if err != nil {
		return nil, err
	}
	to := resolve(k.description, asked.Destination)
	if err := d.Service.Move(k.ctx, k.who, k.id, client.Move{From: from, To: to}); err != nil {
		return nil, naming(from, err)
	}
	return d.stat(k, pathRequest{to})
}

// remove takes a folder with all that it holds. A path that does not exist is no error.
func (d *door) remove(k *call, asked pathRequest) (object, error) {
	name, err := k.path(asked.Path)
	if err == nil && asked.Path == "" {
		err = problem.Invalid("/path", "name what to remove")
	}
	if err == nil {
		err = d.Service.DeleteFile(k.ctx, k.who, k.id, name, true)
	}
	if problem.Is(err, "file_not_found") {
		err = nil
	}
	return object{}, naming(name, err)
}
