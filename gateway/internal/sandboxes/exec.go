package sandboxes

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

const (
	// keptExecs is how many execs a sandbox remembers. The oldest that is not running goes first.
	keptExecs = 256
	// maxExecs limits one principal's running execs, attached or not.
	maxExecs = 256
)

// ExecBuilder makes the request for an exec in a container. It is the only holder
// of the exec's variables, and is dropped as soon as the exec can no longer start.
type ExecBuilder func(in *admission.Container) (request.Parsed, error)

// ExecConfig describes an exec.
type ExecConfig struct {
	Size
	// Stdin says that it takes standard input, unless it is started detached.
	Stdin bool
	// Description is the door's own, for showing the exec later.
	Description any
}

// Exec is a further program in a sandbox, which is created first and started later. The exported fields are read-only.
type Exec struct {
	*Process
	ExecConfig
	ID      string
	Sandbox *Sandbox

	cost    int
	build   atomic.Pointer[ExecBuilder]
	claimed atomic.Bool
	// lastUsed is when it was created or ended. The sandbox's lock guards it.
	lastUsed time.Time
	// followed is nil for an exec of a sandbox with a main program, whose one reader is its client.
	followed *followedExec
}

// free is called once, when the sandbox drops the exec.
func (e *Exec) free() {
	if e.Sandbox.tenant.refund(e.cost); e.followed != nil {
		e.followed.output.discard()
	}
}

// countExec counts one more running exec against the principal's limit.
func (t *Tenant) countExec() error {
	if t.execs.Add(1) > maxExecs {
		t.execs.Add(-1)
		return problem.New(http.StatusTooManyRequests, "too_many_execs", "you have %d execs running; wait for some to end", maxExecs).Retry(1)
	}
	return nil
}

// end follows the run of an exec that was counted.
func (e *Exec) end(exit Exit, output *outputBuffer) {
	sb := e.Sandbox
	sb.mu.Lock()
	e.lastUsed = sb.tenant.service.Now()
	sb.mu.Unlock()
	sb.tenant.execs.Add(-1)
	e.finish(exit)
	output.endRun()
}

// Running reports whether the exec has been started and has not ended.
func (e *Exec) Running() bool { return e.claimed.Load() && !closed(e.done) }

// CreateExec asks policy at once, because Docker's clients lose the message of a refused start.
// That decision grants nothing: the start is admitted afresh.
func (sb *Sandbox) CreateExec(ctx context.Context, who admission.Caller, config ExecConfig, build ExecBuilder) (*Exec, error) {
	t := sb.tenant
	e := &Exec{ExecConfig: config, ID: newID(), Sandbox: sb, lastUsed: t.service.Now()}
	s, err := sb.executable(ctx, who)
	if err != nil {
		return nil, err
	}
	req, err := build.request(ctx, s.Container, config.Stdin)
	if err == nil {
		_, err = t.service.Gate.Require(ctx, who, req.Precheck())
	}
	if err != nil {
		return nil, err
	}
	e.cost = execCost + config.memoryBytes + int(admission.CommandSize(req.Command))
	if err := t.charge(e.cost); err != nil {
		return nil, err
	}
	e.Process = t.newProcess(s.Main.ctx)
	e.build.Store(&build)
	context.AfterFunc(e.ctx, func() { e.build.Store(nil) })
	if oldest := sb.addExec(e); oldest != nil {
		sb.dropExec(oldest)
	}
	return e, nil
}

func (build ExecBuilder) request(ctx context.Context, in *admission.Container, stdin bool) (admission.Request, error) {
	parsed, err := admission.Compute(ctx, func() (request.Parsed, error) { return build(in) })
	parsed.Facts.Program.StdinStreamed = stdin
	return admission.NewExec(in, parsed), err
}

// addExec returns an exec to drop, if the sandbox now has too many.
func (sb *Sandbox) addExec(added *Exec) *Exec {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.execs = append(sb.execs, added)
	if closed(sb.removed) {
		return added
	}
	if i := slices.IndexFunc(sb.execs, func(e *Exec) bool { return !e.Running() }); i >= 0 && len(sb.execs) > keptExecs {
		return sb.execs[i]
	}
	return nil
}

// dropExec keeps an exec that has started in the meantime.
func (sb *Sandbox) dropExec(e *Exec) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if i := slices.Index(sb.execs, e); i >= 0 && !e.Running() {
		e.kill()
		sb.execs = slices.Delete(sb.execs, i, i+1)
		e.free()
	}
}

// FindExec returns an exec by its id.
func (t *Tenant) FindExec(id string) (*Exec, error) {
	for _, sb := range t.Sandboxes() {
		if e := sb.findExec(id); e != nil {
			return e, nil
		}
	}
	return nil, problem.New(http.StatusNotFound, "exec_not_found", "No such exec instance: %s", problem.Shorten(id))
}

func (sb *Sandbox) findExec(id string) *Exec {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if i := slices.IndexFunc(sb.execs, func(e *Exec) bool { return e.ID == id }); i >= 0 {
		return sb.execs[i]
	}
	return nil
}

// Start runs the exec in the background, where it goes on to its time limit if the caller leaves. It returns
// a cursor on its output, which the caller closes. The caller must have closed its [admission.Share].
func (e *Exec) Start(ctx context.Context, who admission.Caller, detached bool, terminal TerminalSize) (*Cursor, error) {
	sb, t := e.Sandbox, e.Sandbox.tenant
	if err := t.countExec(); err != nil {
		return nil, err
	}
	grant, err := e.admit(ctx, who, e.Stdin && !detached)
	if err != nil {
		t.execs.Add(-1)
		return nil, err
	}
	output := t.output.newBuffer(0, t.service.Now)
	cursor := output.open(false, true)
	if notice := sb.notice(!detached); notice != nil {
		output.write(Stderr, Note(notice.Detail))
	}
	e.setSize(terminal)
	go func() {
		exit, _ := e.run(grant, output) // the output and the exit code report an error
		e.end(exit, output)
	}()
	return cursor, nil
}

func (e *Exec) admit(ctx context.Context, who admission.Caller, stdin bool) (grant *admission.Grant, err error) {
	s, err := e.Sandbox.executable(ctx, who)
	if err != nil {
		return nil, err
	}
	gate := e.Sandbox.tenant.service.Gate
	ctx, share := gate.OpenShare(ctx, who.Principal)
	defer share.Close()
	if err := share.ReserveRequest(ctx, int64(e.RequestBytes+e.Sandbox.RequestBytes)); err != nil {
		return nil, err
	}
	build := e.build.Swap(nil)
	if build == nil || e.ctx.Err() != nil {
		return nil, problem.New(http.StatusConflict, "exec_used", "exec %s has run already, or its container has stopped since; create another", e.ID)
	}
	e.claimed.Store(true)
	req, err := build.request(ctx, s.Container, stdin)
	if err == nil {
		grant, err = gate.Require(ctx, who, req)
	}
	if err != nil {
		e.finish(Exit{Code: exitRefused})
	}
	return grant, err
}
