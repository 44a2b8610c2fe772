package dockerapi

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/api"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	maxPathBytes = 4095
	maxLinks     = 8
)

func folder(name string) runner.Entry { return runner.Entry{Path: name, Mode: fs.ModeDir | 0o755} }

// transfer has a put or a get admitted, and then has move carry it out.
func (d *Door) transfer(k *call, what policies.Transfer, action string, move func(context.Context, *admission.Files, runner.Spec) error) error {
	c := k.container
	defer c.count(&c.transfers)()
	sandbox := c.snapshot().sandbox
	if sandbox.Ended() != "" {
		return problem.New(http.StatusConflict, "files_gone",
			"container %s has stopped and its files are gone: they are kept for %v at most, and only while nothing needs the room; copy them sooner", c.name, sandboxKept)
	}
	_, grant, err := d.admit(k.ctx, k.who, admission.Request{Action: action, In: sandbox, Transfer: &what})
	if err != nil {
		return err
	}
	err = grant.Transfer(k.ctx, func(ctx context.Context, files *admission.Files) error { return move(ctx, files, grant.Spec()) })
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Code == "file_not_found" {
		// Clients ask in order to find out, so the operator is not told.
		p.Detail, p.Cause = "Could not find the file "+shorten(what.Path)+" in container "+c.name, nil
	} else if ok && p.Code == "file_forbidden" && action == policies.ActionPut {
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
func (d *Door) visit(k *call, at place, action string, move func(context.Context, *admission.Files, runner.Spec, runner.Entry) error) error {
	for range maxLinks {
		next := ""
		err := d.transfer(k, policies.Transfer{Path: at.path}, action, func(ctx context.Context, files *admission.Files, spec runner.Spec) error {
			switch entry, err := files.Stat(ctx, at.path); {
			case err != nil:
				return err
			case !at.mustBeFolder || entry.Mode.IsDir():
				return move(ctx, files, spec, entry)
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

func (d *Door) statArchive(k *call) error {
	at, err := parsePlace(k.QueryParam("path"))
	if err == nil {
		err = d.visit(k, at, policies.ActionGet, func(_ context.Context, _ *admission.Files, _ runner.Spec, entry runner.Entry) error {
			return describePath(k, at, entry)
		})
	}
	if err != nil {
		return err
	}
	return k.NoContent(http.StatusOK)
}

func (d *Door) getArchive(k *call) error {
	at, err := parsePlace(k.QueryParam("path"))
	if err != nil {
		return err
	}
	return d.visit(k, at, policies.ActionGet, func(ctx context.Context, files *admission.Files, spec runner.Spec, entry runner.Entry) error {
		p := &packer{files: files, limit: spec.Program.Limits.TransferBytes, tally: &tally{listed: &k.space.listed}}
		defer p.tally.release()
		if err := p.survey(ctx, at.name, entry); err != nil {
			return err
		}
		if err := describePath(k, at, entry); err != nil {
			return err
		}
		k.Response().Header().Set("Content-Type", "application/x-tar")
		return p.pack(ctx, k.Response(), spec.Container.User)
	})
}

func (d *Door) putArchive(k *call) error {
	at, err := parsePlace(k.QueryParam("path"))
	if err != nil {
		return err
	}
	at.mustBeFolder = true
	upload := api.NewUpload(k)
	err = d.visit(k, at, policies.ActionPut, func(ctx context.Context, files *admission.Files, spec runner.Spec, entry runner.Entry) error {
		u := unpacker{files: files, root: entry.Path, limit: spec.Program.Limits.TransferBytes + framingBytes, tally: &tally{listed: &k.space.listed}}
		defer u.tally.release()
		return u.unpack(ctx, upload)
	})
	if err != nil {
		drain(upload)
		return err
	}
	return k.NoContent(http.StatusOK)
}

// makeFolder makes a folder in a container, under a decision of its own.
func (d *Door) makeFolder(k *call, name string) error {
	return d.transfer(k, policies.Transfer{Path: name}, policies.ActionPut, func(ctx context.Context, files *admission.Files, _ runner.Spec) error {
		return files.Put(ctx, folder(name), nil)
	})
}
