package sandboxes

import (
	"context"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

func write(ctx context.Context, files *admission.Files) error { return files.Write(ctx) }

// oneEntry is the unpacker of an upload that is a single file or folder.
func oneEntry(entry runner.Entry) admission.Unpacker {
	return func(ctx context.Context, content io.Reader, to admission.Sink) error {
		return to.Put(ctx, entry, content)
	}
}

// Put writes a file in a sandbox's workspace. A size of -1 means that it is not known.
func (s *Service) Put(ctx context.Context, who admission.Caller, id, path string, size int64, content io.Reader) error {
	in, path, err := s.locate(ctx, who, id, path)
	if err != nil {
		return err
	}
	file, limit := runner.Entry{Path: path, Size: size, Mode: 0o644, KeepMode: true}, s.Gate.TransferLimit(ctx, who.Principal, in)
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

// Get calls deliver with a file of a sandbox's workspace.
func (s *Service) Get(ctx context.Context, who admission.Caller, id, path string, deliver func(size int64, content io.Reader) error) error {
	in, path, err := s.locate(ctx, who, id, path)
	if err != nil {
		return err
	}
	plan, err := s.Gate.PlanGet(ctx, who.Principal, in, path, admission.ScopeFile)
	if err != nil {
		return err
	}
	return s.transfer(ctx, who, plan, func(ctx context.Context, files *admission.Files) error { return files.Read(ctx, 0, deliver) })
}

// locate returns the container of one of the caller's sandboxes, and the absolute form of a path in its workspace.
func (s *Service) locate(ctx context.Context, who admission.Caller, id, path string) (*admission.Container, string, error) {
	in, err := s.container(ctx, who.Name, id)
	if err != nil {
		return nil, "", err
	}
	path, err = request.WorkspacePath("/path", path)
	return in, runner.Workspace + "/" + path, err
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
