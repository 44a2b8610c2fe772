package admission

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/runner"
)

// The limits of one transfer, beside its size.
const (
	// MaxTransferEntries bounds its files, folders and links.
	MaxTransferEntries = 100_000
	// MaxTransferNamesBytes bounds their paths and link targets together, as JSON spells them.
	MaxTransferNamesBytes = 16 << 20
)

// entryBytes is the memory that an entry takes beside its names.
const entryBytes = 256

func errTransferTooLarge(limit int64) error {
	return problem.New(http.StatusRequestEntityTooLarge, "transfer_too_large", "the transfer is larger than the %d bytes that policy allows", limit)
}

// Plan is all that a put or a get will move. The gate works it out before the decision, so
// that policy sees the true size and every path. Only [Grant.Transfer] shows it to a door.
type Plan struct {
	action, root string
	in           *Container
	digestOnly   bool
	facts        *policies.Transfer
	entries      []runner.Entry
	names        int
	limit        int64
	release      []func()

	upload *Upload
	unpack Unpacker
	// changes is set for a watch.
	changes *watchChanges
	// uploadContent is nil unless policy reads the content of an upload.
	uploadContent *content.Upload
	// opened is the root of a get, if that is a file. It is opened first, so that it cannot change size.
	opened io.ReadCloser
	// failure is why nothing can be moved. The caller learns it only if policy allows the transfer.
	failure error
}

// Sink takes one file, folder or link of an upload.
type Sink func(ctx context.Context, entry runner.Entry, content io.Reader) error

// Unpacker turns an upload into entries. It is called twice, to plan and to write, and must do the same both times.
type Unpacker func(ctx context.Context, upload io.Reader, put Sink) error

// beforeTransfer refuses a transfer that could never be admitted, and returns the principal's allowance.
func (g *Gate) beforeTransfer(ctx context.Context, who auth.Principal, in *Container) (policies.Allowance, error) {
	if err := in.usableBy(who); err != nil {
		return policies.Allowance{}, err
	}
	return g.allowanceWithinBudget(ctx, who, 0)
}

// TransferLimit is the size past which a transfer is refused before it is decided: the limit
// that the container was made with, or its profile's if that has been raised since.
func (g *Gate) TransferLimit(ctx context.Context, who auth.Principal, in *Container) int64 {
	allowance, _ := g.Allowance(ctx, who) // if policy fails, so does the transfer
	return max(in.Spec.Program.Limits.TransferBytes, allowance.Profiles[in.Decision.Profile].TransferBytes)
}

func (g *Gate) newPlan(ctx context.Context, who auth.Principal, in *Container, action, root string) (*Plan, error) {
	allowance, err := g.beforeTransfer(ctx, who, in)
	if err != nil {
		return nil, err
	}
	// The container is not idle until the plan is closed.
	in.addCalls(1)
	return &Plan{
		action: action, root: root, in: in, digestOnly: allowance.Uploads == policies.UploadsDigest,
		facts: &policies.Transfer{Path: root}, limit: g.TransferLimit(ctx, who, in), release: []func(){func() { in.addCalls(-1) }},
	}, nil
}

// PlanPut lists what unpack makes of an upload, all of which must lie at or below root. The upload
// is nil for entries with no content. The caller closes the plan.
func (g *Gate) PlanPut(ctx context.Context, who auth.Principal, in *Container, root string, upload *Upload, unpack Unpacker) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionPut, root)
	if err != nil {
		return nil, err
	}
	p.upload, p.unpack = upload, unpack
	if upload != nil && contentReader(g.options.Policy()) != nil {
		p.uploadContent = &content.Upload{NotRecorded: upload.digestOnly}
	}
	list := func(_ context.Context, entry runner.Entry, data io.Reader) error {
		if err := p.add(ctx, entry); err != nil {
			return err
		}
		return p.addContent(ctx, entry, data)
	}
	if err := unpack(ctx, p.content(), list); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// PlanOversizedPut plans a file whose declared size is past the limit, so that policy can deny it unread.
func (g *Gate) PlanOversizedPut(ctx context.Context, who auth.Principal, in *Container, file runner.Entry) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionPut, file.Path)
	if err == nil {
		p.failure = errTransferTooLarge(p.limit)
		p.facts.SizeBytes, p.facts.Entries = file.Size, []policies.TransferEntry{describeEntry(file)}
	}
	return p, err
}

func (p *Plan) content() io.Reader {
	if p.upload == nil {
		return strings.NewReader("")
	}
	return p.upload.open()
}

// Scope says how much a get takes of a path.
type Scope int

// The scopes of a get.
const (
	// ScopeStat takes only its description.
	ScopeStat Scope = iota
	// ScopeFile takes the regular file that it is or leads to.
	ScopeFile
	// ScopeTree takes it with all that is below it, and follows no link.
	ScopeTree
	// ScopeList takes the descriptions of what the folder holds that it is or leads to.
	ScopeList
)

// PlanGet lists what a get of root would return. The caller closes the plan.
func (g *Gate) PlanGet(ctx context.Context, who auth.Principal, in *Container, root string, scope Scope) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionGet, root)
	if err != nil {
		return nil, err
	}
	p.facts.Operation = map[Scope]string{ScopeStat: policies.OperationStat, ScopeList: policies.OperationList}[scope]
	err = p.walk(ctx, scope)
	if err == nil && !p.digestOnly {
		err = g.CheckLogBudget(ctx, who, p.facts.SizeBytes)
	}
	return p.walked(err)
}

// PlanTree is a get with [ScopeList] that goes down to a depth. The caller closes the plan.
func (g *Gate) PlanTree(ctx context.Context, who auth.Principal, in *Container, root string, depth int) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionGet, root)
	if err != nil {
		return nil, err
	}
	p.facts.Operation = policies.OperationList
	ctx, cancel := cancelWith(ctx, in.ctx)
	defer cancel()
	return p.walked(listTree(ctx, in.sandbox, root, depth, func(e runner.Entry) error { return p.add(ctx, e) }))
}

// PlanDelete lists what deleting root would remove. Unless recursive, a folder must be empty. The caller closes the plan.
func (g *Gate) PlanDelete(ctx context.Context, who auth.Principal, in *Container, root string, recursive bool) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionPut, root)
	if err != nil {
		return nil, err
	}
	p.facts.Operation = policies.OperationDelete
	if err = p.walk(ctx, ScopeTree); err == nil && !recursive && len(p.entries) > 1 {
		p.failure = problem.New(http.StatusConflict, "folder_not_empty", "the folder is not empty; delete it with recursive set")
	}
	return p.walked(err)
}

// PlanMove lists each path that moving root would change, as it is and as it will be. The caller closes the plan.
func (g *Gate) PlanMove(ctx context.Context, who auth.Principal, in *Container, root, to string) (*Plan, error) {
	p, err := g.newPlan(ctx, who, in, policies.ActionPut, root)
	if err != nil {
		return nil, err
	}
	p.facts.Operation, p.facts.To = policies.OperationMove, to
	err = p.walk(ctx, ScopeTree)
	for _, entry := range p.entries {
		if entry.Path = to + strings.TrimPrefix(entry.Path, root); err == nil {
			err = p.add(ctx, entry)
		}
	}
	return p.walked(err)
}

// walked keeps a failure of the sandbox's for after the decision, so that a caller whom policy denies learns nothing of its files.
func (p *Plan) walked(err error) (*Plan, error) {
	if _, refused := errors.AsType[*problem.Error](err); refused {
		p.Close()
		return nil, err
	}
	if err != nil {
		p.failure, p.entries, p.facts.Entries, p.facts.SizeBytes = err, nil, nil, 0
	}
	return p, nil
}

// walk lists the root and what the scope takes below it. The names that the sandbox returns are untrusted.
func (p *Plan) walk(ctx context.Context, scope Scope) (err error) {
	ctx, cancel := cancelWith(ctx, p.in.ctx)
	p.release = append(p.release, cancel)
	sandbox := p.in.sandbox
	switch scope { //nolint:exhaustive // the others go on below
	case ScopeStat:
		return nil
	case ScopeList:
		return p.addChildren(ctx, sandbox, p.root)
	}
	var root runner.Entry
	if scope == ScopeTree {
		if root, err = sandbox.Stat(ctx, p.root); err != nil {
			return err
		}
	}
	if root.Mode.IsRegular() && p.facts.Operation == "" {
		if root, p.opened, err = sandbox.Get(ctx, p.root); err != nil {
			return err
		}
	}
	if root.Path = p.root; !p.takes(root) {
		return runner.ErrFileType
	}
	err = p.add(ctx, root)
	for i := 0; err == nil && i < len(p.entries); i++ {
		if p.entries[i].Mode.IsDir() {
			err = p.addChildren(ctx, sandbox, p.entries[i].Path)
		}
	}
	return err
}

func (p *Plan) addChildren(ctx context.Context, sandbox runner.Sandbox, folder string) error {
	return listTree(ctx, sandbox, folder, 1, func(child runner.Entry) error {
		if !p.takes(child) {
			return nil
		}
		return p.add(ctx, child)
	})
}

// listTree visits what a folder holds, down to a depth, shallowest first. It passes over a folder below that has gone or is closed.
func listTree(ctx context.Context, sandbox runner.Sandbox, root string, depth int, visit func(runner.Entry) error) error {
	for folders := []string{root}; depth > 0 && len(folders) > 0; depth-- {
		var below []string
		for _, folder := range folders {
			children, err := sandbox.List(ctx, folder)
			if folder != root && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, runner.ErrFileType)) {
				continue
			} else if err != nil {
				return err
			}
			for _, child := range children {
				if child.Path != path.Base(child.Path) || slices.Contains([]string{"/", ".", ".."}, child.Path) {
					return fs.ErrInvalid
				}
				child.Path = path.Join(folder, child.Path)
				if err := visit(child); err != nil {
					return err
				}
				if child.Mode.IsDir() {
					below = append(below, child.Path)
				}
			}
		}
		folders = below
	}
	return nil
}

// takes is false for devices, pipes and sockets, if the plan is for their content.
func (p *Plan) takes(e runner.Entry) bool {
	return p.facts.Operation != "" || describeEntry(e).Type != policies.EntryOther
}

func (p *Plan) add(ctx context.Context, e runner.Entry) error {
	if err := p.checkPath(e.Path); err != nil {
		return err
	}
	described := describeEntry(e)
	names, size := jsonBytes(e.Path)+jsonBytes(described.Link), described.SizeBytes
	if p.facts.Operation != "" {
		size = 0
	}
	switch p.names += names; {
	case described.SizeBytes < 0:
		return fs.ErrInvalid
	case len(p.entries) == MaxTransferEntries || p.names > MaxTransferNamesBytes:
		return problem.New(http.StatusRequestEntityTooLarge, "transfer_too_large",
			"the transfer has more than %d entries, or %d MiB of names; take less at a time, or use a command in the sandbox", MaxTransferEntries, MaxTransferNamesBytes>>20)
	case size > p.limit-p.facts.SizeBytes:
		return errTransferTooLarge(p.limit)
	}
	if err := ShareOf(ctx).ReserveResponse(ctx, int64(names+entryBytes)); err != nil {
		return err
	}
	p.entries, p.facts.Entries = append(p.entries, e), append(p.facts.Entries, described)
	p.facts.SizeBytes += size
	return nil
}

func (p *Plan) checkPath(name string) error {
	if name != path.Clean(name) || !request.Within(name, p.root) && !request.Within(name, cmp.Or(p.facts.To, p.root)) {
		return problem.New(http.StatusBadRequest, "path_not_admitted", "%.200q lies outside the path that was admitted", name)
	}
	return nil
}

func describeEntry(e runner.Entry) policies.TransferEntry {
	described := policies.TransferEntry{Path: e.Path, Type: wire.FileType(e.Mode), Link: cmp.Or(e.Link, e.HardLink)}
	if e.Mode.IsRegular() {
		described.SizeBytes = e.Size
	}
	if e.Link == "" && !e.KeepMode {
		described.Mode = int64(e.Mode.Perm())
	}
	return described
}

// jsonBytes is the length of text in the stored input.
func jsonBytes(text string) int {
	encoded, _ := wire.Marshal(text) // a string encodes
	return len(encoded) - len(`""`)
}

// Request is the put or get to admit.
func (p *Plan) Request() Request {
	return Request{action: p.action, in: p.in, transfer: p.facts, upload: p.upload, unpack: p.unpack, uploadContent: p.uploadContent}
}

// Close releases the plan's resources, but not its upload.
func (p *Plan) Close() {
	if p.opened != nil {
		_ = p.opened.Close() // it was only read
	}
	for _, release := range p.release {
		release()
	}
}
