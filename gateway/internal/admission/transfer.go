package admission

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Files is a view of a sandbox for one transfer. It moves what the plan lists, and nothing else.
// It is not for concurrent use.
type Files struct {
	grant *Grant
	plan  *Plan
	// moved counts the bytes of the files' content, and digest covers them.
	moved  int64
	digest hash.Hash
	// written counts the entries of a put, and uploaded says that the log has its upload.
	written  int
	uploaded bool
	sink     Sink
	download *downloadRecorder
}

// Transfer has move carry out the admitted put or get, whose request came from plan.
func (g *Grant) Transfer(ctx context.Context, plan *Plan, move func(context.Context, *Files) error) error {
	if plan.facts != g.eval.req.transfer {
		return errors.New("the grant is for another transfer")
	}
	if err := g.use(policies.ActionPut, policies.ActionGet); err != nil {
		return err
	}
	c := plan.in
	ctx, cancel := cancelWith(ctx, c.ctx)
	defer cancel()
	files := &Files{grant: g, plan: plan, digest: sha256.New()}
	err := plan.failure
	if limit := g.Spec().Program.Limits.TransferBytes; err == nil && plan.facts.SizeBytes > limit {
		err = errTransferTooLarge(limit)
	}
	if err == nil {
		err = move(ctx, files)
	}
	if err != nil && c.Ended() != "" {
		err = c.usableBy(c.Owner)
	} else if err != nil {
		err = problem.FromFile(err)
	}
	return g.finishWith(err, files.outcome())
}

func (f *Files) outcome() outcome {
	o := outcome{detail: map[string]any{"size_bytes": f.moved}}
	if f.download != nil {
		o.detail["download_bytes"] = f.download.close(&o)
	}
	if f.download == nil || !f.download.masked && !f.download.mask.masked {
		o.detail["sha256"] = fmt.Sprintf("%x", f.digest.Sum(nil))
	}
	if upload := f.plan.upload; upload != nil && !upload.digestOnly {
		o.detail["upload_bytes"] = upload.size
		o.leaveOut(audit.PartialUpload, !f.uploaded)
	}
	return o
}

// Stat describes a path at or below the admitted one.
func (f *Files) Stat(ctx context.Context, name string) (runner.Entry, error) {
	if err := f.plan.checkPath(name); err != nil {
		return runner.Entry{}, err
	}
	return f.plan.in.sandbox.Stat(ctx, name)
}

// Write carries out a put. All of the upload is durable in the log before its first byte enters the sandbox.
// An upload that fails leaves nothing behind.
func (f *Files) Write(ctx context.Context) error {
	p, sandbox := f.plan, f.plan.in.sandbox
	switch {
	case p.action != policies.ActionPut || f.uploaded:
		return errors.New("the grant has nothing to write")
	case p.facts.Operation == policies.OperationMove:
		return sandbox.Move(ctx, p.root, p.facts.To)
	case p.facts.Operation == policies.OperationDelete:
		return f.deleteEntries(ctx)
	}
	if p.upload != nil && !p.upload.digestOnly {
		if err := p.upload.record(ctx, f.grant); err != nil {
			return err
		}
	}
	// One entry is written whole or not at all, but the folders above it would stay.
	nested := func(entry runner.Entry) bool {
		return entry.Path != p.facts.Path && path.Dir(entry.Path) != p.facts.Path
	}
	if f.uploaded, f.sink = true, sandbox.Put; len(p.entries) < 2 && !slices.ContainsFunc(p.entries, nested) {
		return p.unpack(ctx, p.content(), f.put)
	}
	staged := newStagedPut(sandbox)
	f.sink = staged.put
	return staged.finish(ctx, p.unpack(ctx, p.content(), f.put))
}

// deleteEntries removes what policy saw, deepest first, and nothing that has appeared since.
func (f *Files) deleteEntries(ctx context.Context) error {
	for _, entry := range slices.Backward(f.plan.entries) {
		if err := f.plan.in.sandbox.Remove(ctx, entry.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// put writes an entry into the sandbox, if it is the next that the plan lists.
func (f *Files) put(ctx context.Context, entry runner.Entry, content io.Reader) error {
	admitted := f.plan.facts.Entries
	if f.written == len(admitted) || describeEntry(entry) != admitted[f.written] {
		return fmt.Errorf("%.200q is not the next entry that was admitted", entry.Path)
	}
	entry.Owner = f.plan.in.fileOwner()
	if f.written++; !entry.Mode.IsRegular() || entry.HardLink != "" {
		return f.sink(ctx, entry, nil)
	}
	return f.sink(ctx, entry, io.TeeReader(io.LimitReader(content, entry.Size), iofunc.Writer(f.count)))
}

func (f *Files) count(p []byte) (int, error) {
	f.moved += int64(len(p))
	return f.digest.Write(p)
}

// Entries lists a get: its root, and then each folder's children, shallowest first. The caller must not change it.
func (f *Files) Entries() []runner.Entry { return f.plan.entries }

// Read has deliver read the file at an index of [Files.Entries]. What it reads is recorded.
func (f *Files) Read(ctx context.Context, index int, deliver func(size int64, content io.Reader) error) error {
	p := f.plan
	file, content := p.entries[index], p.opened
	if p.action != policies.ActionGet || p.facts.Operation != "" || !file.Mode.IsRegular() {
		return runner.ErrFileType
	}
	if p.opened = nil; content == nil {
		now, opened, err := p.in.sandbox.Get(ctx, file.Path)
		if err != nil {
			return err
		}
		file.Size, content = now.Size, opened
	}
	defer content.Close()
	if file.Size > p.facts.SizeBytes-f.moved {
		return problem.New(http.StatusConflict, "files_changed", "the files have grown since the copy was decided; copy them again, or one at a time")
	}
	if f.download == nil {
		secrets, err := f.grant.secrets(ctx)
		if err != nil {
			return err
		}
		f.download = f.grant.recordDownload(secrets, p.digestOnly)
	}
	// A container that has ended has dropped the values to mask.
	if err := cmp.Or(p.in.ctx.Err(), f.download.begin(file)); err != nil {
		return err
	}
	if err := deliver(file.Size, io.TeeReader(content, io.MultiWriter(f.download, iofunc.Writer(f.count)))); err != nil {
		return err
	}
	return f.download.end()
}

// fileOwner is the user who gets what is put into the container, if that is not the guest's own.
func (c *Container) fileOwner() string {
	if c.Spec.Program.User == c.Spec.Container.User {
		return ""
	}
	return c.Spec.Program.User
}

// placeFiles puts the files of a create request into its new sandbox, and makes its home and the folders of its anonymous volumes.
func (g *Grant) placeFiles(ctx context.Context, c *Container) error {
	for _, m := range c.Spec.Container.Mounts {
		if m.Anonymous() && g.eval.req.resumes == nil {
			if err := c.sandbox.Put(ctx, runner.Entry{Path: m.Target, Mode: fs.ModeDir | 0o755}, nil); err != nil {
				return err
			}
		}
	}
	if home := c.Options.Home; home != "" && g.eval.req.resumes == nil && !c.Spec.Container.Covers(home) {
		if err := c.sandbox.Put(ctx, runner.Entry{Path: home, Mode: fs.ModeDir | 0o755, Owner: c.fileOwner()}, nil); err != nil {
			return err
		}
	}
	for _, file := range c.Spec.Program.Files {
		entry := runner.Entry{Path: file.Path, Size: file.SizeBytes, Mode: fs.FileMode(cmp.Or(file.Mode, 0o644)), KeepMode: file.Mode == 0 && c.Disk != nil, Owner: c.fileOwner()}
		if err := c.sandbox.Put(ctx, entry, bytes.NewReader(g.eval.req.Files[file.Path])); err != nil {
			return err
		}
	}
	return nil
}
