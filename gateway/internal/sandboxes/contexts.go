package sandboxes

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

// DefaultContext is the id of the context that every sandbox has. It cannot be removed, only restarted.
const DefaultContext = "default"

// maxContexts limits the contexts of one sandbox.
const maxContexts = 16

// Context is a lasting Python interpreter beside the one of [Service.Cell]. It starts with its first cell.
type Context struct {
	ID, WorkDir string
}

type cellContext struct {
	Context
	// turn is full while a cell runs. It guards in and count.
	turn chan struct{}
	// in is the container of its last cell, and count the cells that its interpreter has had.
	in    *admission.Container
	count int
	// interrupt cancels the cell that runs. The sandbox's lock guards it.
	interrupt context.CancelFunc
}

// contextsLocked adds the default context when it is first needed. The caller holds sb.mu.
func (sb *Sandbox) contextsLocked() []*cellContext {
	if len(sb.contexts) == 0 {
		sb.contexts = []*cellContext{newCellContext(DefaultContext, cmp.Or(sb.state.Container.Options.Home, runner.Workspace))}
	}
	return sb.contexts
}

func newCellContext(id, workDir string) *cellContext {
	return &cellContext{Context: Context{ID: id, WorkDir: workDir}, turn: make(chan struct{}, 1), interrupt: func() {}}
}

// CreateContext adds a context. Nothing reaches the container before its first cell.
func (sb *Sandbox) CreateContext(workDir string) (Context, error) {
	workDir, err := request.SandboxPath("/cwd", workDir)
	if err != nil {
		return Context{}, err
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if len(sb.contextsLocked()) >= maxContexts {
		return Context{}, problem.New(http.StatusConflict, "too_many_contexts", "the sandbox has %d contexts; remove one", maxContexts)
	}
	added := newCellContext(strings.ToLower(rand.Text()), workDir)
	sb.contexts = append(sb.contexts, added)
	return added.Context, nil
}

// Contexts lists the sandbox's contexts, oldest first.
func (sb *Sandbox) Contexts() (all []Context) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	for _, c := range sb.contextsLocked() {
		all = append(all, c.Context)
	}
	return all
}

func (sb *Sandbox) findContext(id string) (*cellContext, error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	for _, c := range sb.contextsLocked() {
		if c.ID == id {
			return c, nil
		}
	}
	return nil, problem.New(http.StatusNotFound, "context_not_found", "the sandbox has no context with the id %q; create one", problem.Shorten(id))
}

// enterContext waits for the cells that came before. With interrupt it stops the one that runs.
func (sb *Sandbox) enterContext(ctx context.Context, id string, interrupt bool) (c *cellContext, release func(), err error) {
	if c, err = sb.findContext(id); err != nil {
		return nil, nil, err
	}
	if interrupt {
		sb.mu.Lock()
		c.interrupt()
		sb.mu.Unlock()
	}
	if release, err = acquire(ctx, c.turn); err != nil {
		return nil, nil, err
	}
	if _, err = sb.findContext(id); err != nil { // it was removed meanwhile
		release()
	}
	return c, release, err
}

// CellIn is [Service.Cell] in a context, with variables that last for this cell. It also returns the cell's number in that interpreter.
func (sb *Sandbox) CellIn(ctx context.Context, who admission.Caller, id, code string, env map[string]string, observer Observer) (result Result, number int, err error) {
	s := sb.tenant.service
	parsed, err := s.parseBody(ctx, request.Cell, client.Request{Code: code})
	if err == nil {
		err = parsed.SetEnv(env)
	}
	if err != nil {
		return Result{}, 0, err
	}
	c, release, err := sb.enterContext(ctx, id, false)
	if err != nil {
		return Result{}, 0, err
	}
	defer release()
	in, err := sb.resumed(ctx, who)
	if err != nil {
		return Result{}, 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sb.mu.Lock()
	c.interrupt = cancel
	sb.mu.Unlock()
	parsed.Facts.Program.Context, parsed.Facts.Program.WorkDir = c.ID, c.WorkDir
	if result, err = s.run(ctx, who, admission.NewExec(in, parsed), observer); result.Decision.ID != "" {
		if c.in != nil && c.in != in {
			result.Resumed = &client.Resumed{Decision: in.Decision.ID, Detail: "the sandbox was resumed in a new container, so the variables of earlier cells were lost"}
		}
		c.in = in
	}
	if result.Interpreter == runner.InterpreterStarted || result.Interpreter == runner.InterpreterRestarted {
		c.count = 0
	}
	if err == nil {
		c.count++
	}
	return result, c.count, err
}

// EndContext ends a context's interpreter, and all that it started, under a decision of its own. With remove it also forgets the context.
func (sb *Sandbox) EndContext(ctx context.Context, who admission.Caller, id string, remove bool) error {
	c, release, err := sb.enterContext(ctx, id, true)
	if err != nil {
		return err
	}
	defer release()
	if s := sb.tenant.service; c.in != nil && c.in.Ended() == "" {
		parsed, err := s.parser().EndContext(c.ID)
		if err != nil {
			return err
		}
		if _, err := s.run(ctx, who, admission.NewExec(c.in, parsed), Observer{}); err != nil {
			return err
		}
	}
	if c.in = nil; remove && id != DefaultContext {
		sb.mu.Lock()
		defer sb.mu.Unlock()
		sb.contexts = slices.DeleteFunc(sb.contexts, func(other *cellContext) bool { return other == c })
	}
	return nil
}
