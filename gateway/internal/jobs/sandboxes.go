package jobs

import (
	"context"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Create starts a long-lived sandbox.
func (d *Desk) Create(ctx context.Context, caller Caller, body client.Request) (client.Response, error) {
	parsed, err := d.Parser.Parse(policies.ActionCreate, body)
	if err != nil {
		return client.Response{}, err
	}
	decision, grant, err := d.admit(ctx, caller, admission.Request{Request: parsed, Action: policies.ActionCreate})
	if err != nil {
		return client.Response{}, err
	}
	sandbox, err := grant.Create(ctx, nil)
	if err != nil {
		return client.Response{}, err
	}
	if err := d.Sandboxes.Add(sandbox); err != nil {
		return client.Response{}, problem.From(err).Under(decision)
	}
	return client.Response{Decision: decision, Sandbox: new(sandboxes.Describe(sandbox))}, nil
}

// Put writes a file in a sandbox's workspace. A size of -1 means that it is not known.
func (d *Desk) Put(ctx context.Context, caller Caller, id, path string, size int64, content io.Reader) error {
	sandbox, path, err := d.locate(ctx, caller, id, path)
	if err != nil {
		return err
	}
	write := func(ctx context.Context, files *admission.Files) error { return files.Write(ctx) }
	file, limit := runner.Entry{Path: path, Size: size, Mode: 0o644, KeepMode: true}, d.Gate.TransferLimit(ctx, caller.Principal, sandbox)
	if size > limit {
		plan, err := d.Gate.PlanOversizedPut(ctx, caller.Principal, sandbox, file)
		if err != nil {
			return err
		}
		return d.transfer(ctx, caller, plan, write)
	}
	upload, err := d.Gate.Receive(ctx, caller.Principal, sandbox, content, limit)
	if err != nil {
		return err
	}
	defer upload.Close()
	file.Size = upload.Size()
	plan, err := d.Gate.PlanPut(ctx, caller.Principal, sandbox, path, upload, func(ctx context.Context, content io.Reader, to admission.Sink) error {
		return to.Put(ctx, file, content)
	})
	if err != nil {
		return err
	}
	return d.transfer(ctx, caller, plan, write)
}

// Get has deliver read a file of a sandbox's workspace.
func (d *Desk) Get(ctx context.Context, caller Caller, id, path string, deliver func(size int64, content io.Reader) error) error {
	sandbox, path, err := d.locate(ctx, caller, id, path)
	if err != nil {
		return err
	}
	plan, err := d.Gate.PlanGet(ctx, caller.Principal, sandbox, path, admission.ScopeFile)
	if err != nil {
		return err
	}
	return d.transfer(ctx, caller, plan, func(ctx context.Context, files *admission.Files) error { return files.Read(ctx, 0, deliver) })
}

// locate returns one of the caller's sandboxes, and the absolute form of a path in its workspace.
func (d *Desk) locate(ctx context.Context, caller Caller, id, path string) (*admission.Container, string, error) {
	sandbox, err := d.Sandboxes.Find(ctx, caller.Name, id)
	if err != nil {
		return nil, "", err
	}
	path, err = request.WorkspacePath("/path", path)
	return sandbox, runner.Workspace + "/" + path, err
}

// transfer has a plan admitted and carried out, and closes it.
func (d *Desk) transfer(ctx context.Context, caller Caller, plan *admission.Plan, move func(context.Context, *admission.Files) error) error {
	defer plan.Close()
	_, grant, err := d.admit(ctx, caller, plan.Request())
	if err != nil {
		return err
	}
	return grant.Transfer(ctx, plan, move)
}
