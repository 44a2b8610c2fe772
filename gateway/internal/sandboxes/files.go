package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

func write(ctx context.Context, files *admission.Files) error { return files.Write(ctx) }

// oneEntry is the unpacker of an upload that is a single file or folder.
func oneEntry(entry runner.Entry) admission.Unpacker {
	return func(ctx context.Context, content io.Reader, put admission.Sink) error {
		return put(ctx, entry, content)
	}
}

// Put writes a file in a sandbox. A size of -1 means that it is not known.
func (s *Service) Put(ctx context.Context, who admission.Caller, id, path string, mode client.Mode, size int64, content io.Reader) error {
	bits, err := request.ParseMode("/mode", mode)
	if err != nil {
		return err
	}
	in, path, err := s.locate(ctx, who, id, path, request.RegularFilePath)
	if err != nil {
		return err
	}
	file, limit := runner.Entry{Path: path, Size: size, Mode: cmp.Or(bits, 0o644), KeepMode: bits == 0}, s.Gate.TransferLimit(ctx, who.Principal, in)
	var plan *admission.Plan
	if size > limit {
		plan, err = s.Gate.PlanOversizedPut(ctx, who.Principal, in, file)
	} else {
		var upload *admission.Upload
		if upload, err = s.Gate.Receive(ctx, who.Principal, in, content, limit); err != nil {
			return err
		}
		defer upload.Close()
		file.Size = upload.Size()
		plan, err = s.Gate.PlanPut(ctx, who.Principal, in, path, upload, oneEntry(file))
	}
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, write)
}

// Get calls deliver with a file of a sandbox.
func (s *Service) Get(ctx context.Context, who admission.Caller, id, path string, deliver func(size int64, content io.Reader) error) error {
	return s.get(ctx, who, id, path, admission.ScopeFile, func(ctx context.Context, files *admission.Files, _ string) error { return files.Read(ctx, 0, deliver) })
}

// Stat is [Service.StatEntry] as REST and MCP send it.
func (s *Service) Stat(ctx context.Context, who admission.Caller, id, path string) (client.Entry, error) {
	entry, err := s.StatEntry(ctx, who, id, path)
	return wire.Entry(entry), err
}

// StatEntry describes a path in a sandbox, without following a final link.
func (s *Service) StatEntry(ctx context.Context, who admission.Caller, id, path string) (entry runner.Entry, err error) {
	err = s.get(ctx, who, id, path, admission.ScopeStat, func(ctx context.Context, files *admission.Files, path string) (err error) {
		entry, err = files.Stat(ctx, path)
		return err
	})
	return entry, err
}

// ListFiles describes what a folder in a sandbox holds, by name.
func (s *Service) ListFiles(ctx context.Context, who admission.Caller, id, path string) (client.EntryList, error) {
	list := client.EntryList{Entries: []client.Entry{}}
	err := s.get(ctx, who, id, path, admission.ScopeList, func(_ context.Context, files *admission.Files, _ string) error {
		for _, entry := range files.Entries() {
			list.Entries = append(list.Entries, wire.Entry(entry))
		}
		return nil
	})
	return list, err
}

func (s *Service) get(ctx context.Context, who admission.Caller, id, path string, scope admission.Scope, read func(context.Context, *admission.Files, string) error) error {
	parse := request.SandboxPath
	if scope == admission.ScopeFile {
		parse = request.RegularFilePath
	}
	in, path, err := s.locate(ctx, who, id, path, parse)
	if err != nil {
		return err
	}
	plan, err := s.Gate.PlanGet(ctx, who.Principal, in, path, scope)
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, func(ctx context.Context, files *admission.Files) error { return read(ctx, files, path) })
}

// ListTree is [Service.ListFiles] down to a depth, where 1 is the folder's own entries. It follows no link below the folder.
func (s *Service) ListTree(ctx context.Context, who admission.Caller, id, path string, depth int) (entries []runner.Entry, err error) {
	in, path, err := s.locate(ctx, who, id, path, request.SandboxPath)
	if err != nil {
		return nil, err
	}
	plan, err := s.Gate.PlanTree(ctx, who.Principal, in, path, depth)
	if err != nil {
		return nil, err
	}
	err = s.transfer(ctx, who, plan, func(_ context.Context, files *admission.Files) error {
		entries = files.Entries()
		return nil
	})
	return entries, err
}

// MakeFolder makes a folder in a sandbox, and its missing parents. It reports false if the folder was there.
func (s *Service) MakeFolder(ctx context.Context, who admission.Caller, id, path string) (made bool, err error) {
	in, path, err := s.locate(ctx, who, id, path, request.SandboxPath)
	if err != nil {
		return false, err
	}
	plan, err := s.Gate.PlanPut(ctx, who.Principal, in, path, nil, oneEntry(folder(path)))
	if err != nil {
		return false, err
	}
	err = s.transfer(ctx, who, plan, func(ctx context.Context, files *admission.Files) error {
		_, err := files.Stat(ctx, path)
		made = errors.Is(err, fs.ErrNotExist)
		return files.Write(ctx)
	})
	return made, err
}

// Move renames a file, link or folder in a sandbox.
func (s *Service) Move(ctx context.Context, who admission.Caller, id string, move client.Move) error {
	from, fromErr := request.FilePath("/from", move.From)
	to, toErr := request.FilePath("/to", move.To)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	if request.Within(to, from) {
		return problem.Invalid("/to", "a path cannot be moved to itself, or below itself")
	}
	_, in, err := s.open(ctx, who, id)
	if err != nil {
		return err
	}
	plan, err := s.Gate.PlanMove(ctx, who.Principal, in, from, to)
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, write)
}

// DeleteFile removes a file, a link or an empty folder from a sandbox, and with recursive any folder.
func (s *Service) DeleteFile(ctx context.Context, who admission.Caller, id, path string, recursive bool) error {
	in, path, err := s.locate(ctx, who, id, path, request.FilePath)
	if err != nil {
		return err
	}
	plan, err := s.Gate.PlanDelete(ctx, who.Principal, in, path, recursive)
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, write)
}

// locate returns the container of one of the caller's sandboxes, and the absolute form of a path in it.
func (s *Service) locate(ctx context.Context, who admission.Caller, id, path string, parse func(field, name string) (string, error)) (*admission.Container, string, error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err == nil {
		path, err = parse("/path", path)
	}
	if err != nil {
		return nil, "", err
	}
	in, err := sb.resumed(ctx, who)
	return in, path, err
}

// transfer has a plan admitted and carried out by move, and closes it.
func (s *Service) transfer(ctx context.Context, who admission.Caller, plan *admission.Plan, move func(context.Context, *admission.Files) error) error {
	defer plan.Close()
	grant, err := s.Gate.Require(ctx, who, plan.Request())
	if err != nil {
		return err
	}
	return grant.Transfer(ctx, plan, move)
}
