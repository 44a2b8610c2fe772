package docker

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	maxPathBytes = 4095
	maxLinks     = 8
)

func folder(name string) runner.Entry { return runner.Entry{Path: name, Mode: fs.ModeDir | 0o755} }

// planner works out a transfer at a path of a sandbox.
type planner func(sandbox *admission.Container, path string) (*admission.Plan, error)

// mover carries out a transfer that was admitted.
type mover func(ctx context.Context, files *admission.Files) error

// withFiles calls use with the sandbox that holds a container's files, which is kept meanwhile.
func withFiles(k *call, use func(*admission.Container) error) error {
	c := k.container
	defer c.count(&c.transfers)()
	sandbox := c.snapshot().sandbox
	if sandbox.Ended() != "" {
		return problem.New(http.StatusConflict, "files_gone",
			"container %s has stopped and its files are gone: they are kept for %v at most, and only while nothing needs the room; copy them sooner", c.name, sandboxKept)
	}
	return use(sandbox)
}

// transfer has a put or a get admitted, and then has move carry it out.
func (d *Door) transfer(k *call, sandbox *admission.Container, name string, plan planner, move mover) error {
	planned, err := plan(sandbox, name)
	if err != nil {
		return err
	}
	defer planned.Close()
	req := planned.Request()
	_, grant, err := d.admit(k.ctx, k.who, req)
	if err != nil {
		return err
	}
	err = grant.Transfer(k.ctx, planned, move)
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Code == "file_not_found" {
		// Clients ask in order to find out, so the operator is not told.
		p.Detail, p.Cause = "Could not find the file "+shorten(name)+" in container "+k.container.name, nil
	} else if ok && p.Code == "file_forbidden" && req.Action == policies.ActionPut {
		p.Detail += "; copy to /workspace or /tmp, or add a folder with --tmpfs"
	}
	return err
}

// place is the path of an archive call.
type place struct {
	// path is clean, and name is what an archive calls it.
	path, name string
	// mustBeFolder says that it was written with a last "/" or "/.".
	mustBeFolder bool
}

func parsePlace(given string) (place, error) {
	if given == "" || len(given) > maxPathBytes || strings.ContainsRune(given, 0) {
		return place{}, problem.Invalid("path", "want a path of at most %d bytes", maxPathBytes)
	}
	p := place{path: path.Join("/", given)}
	p.name = path.Base(p.path)
	if p.path == "/" || path.Base(given) == "." {
		p.name = "." // what the folder holds, without the folder
	}
	p.mustBeFolder = p.name == "." || strings.HasSuffix(given, "/")
	return p, nil
}

// linkTarget is where a link leads, inside the container.
func linkTarget(link runner.Entry) string {
	if path.IsAbs(link.Link) {
		return path.Clean(link.Link)
	}
	return path.Join(path.Dir(link.Path), link.Link)
}

// visit admits a transfer at a place, and calls move with what is there. A link that
// stands for a folder is followed, and its target is admitted in its turn.
func (d *Door) visit(k *call, sandbox *admission.Container, at place, plan planner, move func(context.Context, *admission.Files, runner.Entry) error) error {
	for range maxLinks {
		next := ""
		err := d.transfer(k, sandbox, at.path, plan, func(ctx context.Context, files *admission.Files) error {
			switch entry, err := files.Stat(ctx, at.path); {
			case err != nil:
				return err
			case !at.mustBeFolder || entry.Mode.IsDir():
				return move(ctx, files, entry)
			case entry.Link == "":
				return problem.New(http.StatusBadRequest, "not_a_folder", "%s is not a directory", shorten(at.path))
			default:
				next = linkTarget(entry)
				return nil
			}
		})
		if at.path = next; err != nil || next == "" {
			return err
		}
	}
	return problem.Invalid("path", "it leads through more than %d symbolic links", maxLinks)
}

// describePath sets the header without which "docker cp" fails.
func describePath(k *call, at place, entry runner.Entry) error {
	stat := object{"name": at.name, "size": entry.Size, "mode": entry.Mode, "mtime": entry.ModTime.UTC(), "linkTarget": ""}
	if entry.Link != "" {
		stat["linkTarget"] = linkTarget(entry)
	}
	encoded, err := json.Marshal(stat)
	k.Response().Header().Set("X-Docker-Container-Path-Stat", base64.StdEncoding.EncodeToString(encoded))
	return err
}

// get admits a get of the path that a call names, describes that path, and has send go on.
func (d *Door) get(k *call, scope admission.Scope, send func(context.Context, *admission.Files, packer) error) error {
	at, err := parsePlace(k.QueryParam("path"))
	if err != nil {
		return err
	}
	plan := func(sandbox *admission.Container, name string) (*admission.Plan, error) {
		return d.Gate.PlanGet(k.ctx, k.who, sandbox, name, scope)
	}
	return withFiles(k, func(sandbox *admission.Container) error {
		return d.visit(k, sandbox, at, plan, func(ctx context.Context, files *admission.Files, entry runner.Entry) error {
			if err := describePath(k, at, entry); err != nil {
				return err
			}
			return send(ctx, files, packer{name: at.name, user: sandbox.Spec.Container.User})
		})
	})
}

func (d *Door) statArchive(k *call) error {
	if err := d.get(k, admission.ScopeStat, func(context.Context, *admission.Files, packer) error { return nil }); err != nil {
		return err
	}
	return k.NoContent(http.StatusOK)
}

func (d *Door) getArchive(k *call) error {
	return d.get(k, admission.ScopeTree, func(ctx context.Context, files *admission.Files, p packer) error {
		k.Response().Header().Set("Content-Type", "application/x-tar")
		return p.pack(ctx, k.Response(), files)
	})
}

func (d *Door) putArchive(k *call) error {
	at, err := parsePlace(k.QueryParam("path"))
	if err != nil {
		return err
	}
	at.mustBeFolder = true
	body := rest.NewUpload(k)
	err = withFiles(k, func(sandbox *admission.Container) error {
		limit := d.Gate.TransferLimit(k.ctx, k.who, sandbox) + framingBytes
		upload, err := d.Gate.Receive(k.ctx, k.who, sandbox, body, limit)
		if err != nil {
			return err
		}
		defer upload.Close()
		plan := func(sandbox *admission.Container, name string) (*admission.Plan, error) {
			return d.Gate.PlanPut(k.ctx, k.who, sandbox, name, upload, unpacker{root: name, limit: limit}.unpack)
		}
		return d.visit(k, sandbox, at, plan, func(ctx context.Context, files *admission.Files, _ runner.Entry) error { return files.Write(ctx) })
	})
	if err != nil {
		drain(body)
		return err
	}
	return k.NoContent(http.StatusOK)
}

// makeFolder makes a folder in a container, under a decision of its own.
func (d *Door) makeFolder(k *call, name string) error {
	plan := func(sandbox *admission.Container, name string) (*admission.Plan, error) {
		return d.Gate.PlanPut(k.ctx, k.who, sandbox, name, nil, func(ctx context.Context, _ io.Reader, to admission.Sink) error {
			return to.Put(ctx, folder(name), nil)
		})
	}
	return withFiles(k, func(sandbox *admission.Container) error {
		return d.transfer(k, sandbox, name, plan, func(ctx context.Context, files *admission.Files) error { return files.Write(ctx) })
	})
}
