package sandboxes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	maxPathBytes = 4095
	maxLinks     = 8
)

// ArchivePath is the path that an archive is made of, or unpacked at.
type ArchivePath struct {
	// Name is what the archive calls its root.
	Name string
	path string
	// mustBeFolder says that it was written with a last "/" or "/.".
	mustBeFolder bool
	// mayBeNew says that an archive may be unpacked there even if it does not exist.
	mayBeNew bool
}

// ParseFolderPath reads a path of REST's. The archive is what that folder holds.
func ParseFolderPath(given string) (ArchivePath, error) {
	clean, err := request.SandboxPath("/path", given)
	return ArchivePath{Name: ".", path: clean, mustBeFolder: true, mayBeNew: true}, err
}

// ParseArchivePath reads a path as "docker cp" does.
func ParseArchivePath(given string) (ArchivePath, error) {
	if given == "" || len(given) > maxPathBytes || strings.ContainsRune(given, 0) {
		return ArchivePath{}, problem.Invalid("path", "want a path of at most %d bytes", maxPathBytes)
	}
	p := ArchivePath{path: path.Join("/", given)}
	p.Name = path.Base(p.path)
	if p.path == "/" || path.Base(given) == "." {
		p.Name = "." // the folder's contents, without the folder
	}
	p.mustBeFolder = p.Name == "." || strings.HasSuffix(given, "/")
	return p, nil
}

// LinkTarget is where a link leads, inside the container.
func LinkTarget(link runner.Entry) string {
	if path.IsAbs(link.Link) {
		return path.Clean(link.Link)
	}
	return path.Join(path.Dir(link.Path), link.Link)
}

// GetArchive calls found with what is at a path, and then writes it as a tar archive, unless to is nil.
func (sb *Sandbox) GetArchive(ctx context.Context, who admission.Caller, at ArchivePath, found func(runner.Entry) error, to io.Writer) error {
	scope := admission.ScopeTree
	if to == nil {
		scope = admission.ScopeStat
	}
	at.mayBeNew = false
	return sb.withFiles(ctx, who, func(s *Service, in *admission.Container) error {
		plan := func(root string) (*admission.Plan, error) { return s.Gate.PlanGet(ctx, who.Principal, in, root, scope) }
		return sb.transferAt(ctx, who, at, plan, func(ctx context.Context, files *admission.Files, entry runner.Entry) error {
			if err := found(entry); err != nil || to == nil {
				return err
			}
			return packer{name: at.Name, user: in.Spec.Container.User}.pack(ctx, to, files)
		})
	})
}

// PutArchive unpacks a tar archive into a folder.
func (sb *Sandbox) PutArchive(ctx context.Context, who admission.Caller, at ArchivePath, archive io.Reader) error {
	at.mustBeFolder = true
	return sb.withFiles(ctx, who, func(s *Service, in *admission.Container) error {
		limit := s.Gate.TransferLimit(ctx, who.Principal, in) + framingBytes
		upload, err := s.Gate.Receive(ctx, who.Principal, in, archive, limit)
		if err != nil {
			return err
		}
		defer upload.Close()
		plan := func(root string) (*admission.Plan, error) {
			return s.Gate.PlanPut(ctx, who.Principal, in, root, upload, unpacker{root: root, limit: limit}.unpack)
		}
		return sb.transferAt(ctx, who, at, plan, func(ctx context.Context, files *admission.Files, _ runner.Entry) error { return files.Write(ctx) })
	})
}

func folder(name string) runner.Entry { return runner.Entry{Path: name, Mode: fs.ModeDir | 0o755} }

// makeFolder makes a folder, under a decision of its own.
func (s *Service) makeFolder(ctx context.Context, who admission.Caller, in *admission.Container, name string) error {
	plan, err := s.Gate.PlanPut(ctx, who.Principal, in, name, nil, oneEntry(folder(name)))
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, write)
}

// withFiles calls use with the container that has the sandbox's files, and keeps it from being reaped meanwhile.
func (sb *Sandbox) withFiles(ctx context.Context, who admission.Caller, use func(*Service, *admission.Container) error) error {
	sb.transfers.Add(1)
	defer sb.transfers.Add(-1)
	in, err := sb.resumed(ctx, who)
	switch {
	case err != nil:
		return err
	case sb.Template == nil || in.Ended() == "": // the gate says why one with no main program has ended
	case in.Disk != nil:
		return problem.New(http.StatusConflict, "files_gone", "container %s has reached its ttl, and its files are gone", sb.Name())
	default:
		return problem.New(http.StatusConflict, "files_gone",
			"container %s has stopped and its files are gone: they are kept for %v at most, and only while nothing needs the room; copy them sooner", sb.Name(), containerRetention)
	}
	return use(sb.tenant.service, in)
}

// transferAt admits a transfer at a path, and calls move with what is there. A link
// in place of a folder is followed, and its target is admitted separately.
func (sb *Sandbox) transferAt(ctx context.Context, who admission.Caller, at ArchivePath,
	plan func(root string) (*admission.Plan, error), move func(context.Context, *admission.Files, runner.Entry) error,
) error {
	for range maxLinks {
		planned, err := plan(at.path)
		if err != nil {
			return err
		}
		next := ""
		err = sb.tenant.service.transfer(ctx, who, planned, func(ctx context.Context, files *admission.Files) error {
			switch entry, err := files.Stat(ctx, at.path); {
			case errors.Is(err, fs.ErrNotExist) && at.mayBeNew:
				return move(ctx, files, entry)
			case err != nil:
				return err
			case !at.mustBeFolder || entry.Mode.IsDir():
				return move(ctx, files, entry)
			case entry.Link == "":
				return problem.New(http.StatusBadRequest, "not_a_folder", "%s is not a directory", problem.Shorten(at.path))
			default:
				next = LinkTarget(entry)
				return nil
			}
		})
		if p, ok := errors.AsType[*problem.Error](err); ok && p.Code == "file_not_found" && sb.Template != nil {
			// Docker's words. Clients use this to test whether a file exists, so the cause is not logged.
			p.Detail, p.Cause = "Could not find the file "+problem.Shorten(at.path)+" in container "+sb.Name(), nil
		}
		if at.path = next; err != nil || next == "" {
			return err
		}
	}
	return problem.Invalid("path", "it leads through more than %d symbolic links", maxLinks)
}
