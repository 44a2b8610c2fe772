package docker

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	// keptExecs is how many execs a container remembers. The oldest that is not running goes first.
	keptExecs = 256
	// maxExecs bounds one principal's running execs, attached or not.
	maxExecs = 256
)

// execOrder is the body of an exec's create call.
type execOrder struct {
	user, workDir string
	cmd, env      []string
	privileged    bool
	stdin         bool
	framing       framing
	size          [2]uint16
}

func decodeExec(body []byte) (*execOrder, error) {
	o := &execOrder{}
	return o, fields{
		"Cmd": words(&o.cmd), "Env": texts(&o.env), "WorkingDir": text(&o.workDir),
		"User": text(&o.user), "Privileged": boolean(&o.privileged),
		"Tty": boolean(&o.framing.tty), "ConsoleSize": consoleSize(&o.size),
		"AttachStdin": boolean(&o.stdin), "AttachStdout": boolean(&o.framing.stdout), "AttachStderr": boolean(&o.framing.stderr),
		// The client watches for the keys itself, and says at the start whether it detaches.
		"DetachKeys": ignored, "detachKeys": ignored, "Detach": ignored, "Container": ignored,
	}.decode(body)
}

// request shows policy a user or a privilege that the exec asks for.
func (o *execOrder) request(c *container, sandbox *admission.Container, env []string, streamsStdin bool) (admission.Request, error) {
	if len(env) > maxSettings {
		return admission.Request{}, problem.Invalid("--env", "more than %d variables", maxSettings)
	}
	if len(o.user) > maxNameBytes {
		return admission.Request{}, problem.Invalid("--user", "longer than %d bytes", maxNameBytes)
	}
	parsed, err := programRequest(o.cmd, cmp.Or(o.workDir, sandbox.Spec.Program.WorkDir), variables(slices.Concat(c.order.env, env)), o.framing.tty)
	parsed.Facts.Program.StdinStreamed = streamsStdin
	parsed.Facts.Container = policies.RequestContainer{User: ifSet(o.user), Privileged: ifSet(o.privileged)}
	return admission.Request{Request: parsed, Action: policies.ActionExec, In: sandbox}, cmp.Or(checkWorkDir(o.workDir), err)
}

// exec is a further program in a container.
type exec struct {
	*process
	id        string
	container *container
	order     *execOrder
	// bodyBytes is the size of the create call's body, and size what the principal has been charged.
	bodyBytes, size int
	// env is taken out of the order, and is nil once the exec has started or no longer can.
	env     atomic.Pointer[[]string]
	claimed atomic.Bool
	// lastUsed is when it was created or ended. The container's lock guards it.
	lastUsed time.Time
}

func (e *exec) running() bool { return e.claimed.Load() && !closed(e.done) }

// createExec asks policy at once, because clients lose the message of a refused start.
// That decision grants nothing: the start is admitted afresh.
func (d *Door) createExec(k *call) error {
	c := k.container
	e := &exec{id: newID(), container: c, bodyBytes: len(k.body), lastUsed: d.Now()}
	var s state
	var req admission.Request
	err := k.compute(func() (err error) {
		if e.order, err = decodeExec(k.body); err != nil {
			return err
		}
		if s, err = c.running(); err != nil {
			return err
		}
		req, err = e.order.request(c, s.sandbox, e.order.env, e.order.stdin)
		e.size = execCost + decodedSize(k.body) + commandSize(req.Command)
		return err
	})
	if err != nil {
		return err
	}
	req.DryRun = true
	if _, _, err := d.admit(k.ctx, k.who, req); err != nil {
		return err
	}
	if err := k.space.charge(e.size); err != nil {
		return err
	}
	e.process = k.space.newProcess(s.main.ctx)
	e.env.Store(new(e.order.env))
	e.order.env = nil
	context.AfterFunc(e.ctx, func() { e.env.Store(nil) })
	if oldest := c.addExec(e); oldest != nil {
		c.forgetExec(oldest)
	}
	return rest.Reply(k, http.StatusCreated, object{"Id": e.id})
}

// addExec returns an exec to forget, if the container now has too many.
func (c *container) addExec(added *exec) *exec {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.execs = append(c.execs, added)
	if closed(c.removed) {
		return added
	}
	if i := slices.IndexFunc(c.execs, func(e *exec) bool { return !e.running() }); i >= 0 && len(c.execs) > keptExecs {
		return c.execs[i]
	}
	return nil
}

// forgetExec leaves an exec alone that has started in the meantime.
func (c *container) forgetExec(e *exec) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.execs, e); i >= 0 && !e.running() {
		e.kill()
		c.execs = slices.Delete(c.execs, i, i+1)
		c.space.refund(e.size)
	}
}

func (s *space) findExec(id string) (*exec, error) {
	for _, c := range s.list() {
		if e := c.findExec(id); e != nil {
			return e, nil
		}
	}
	return nil, problem.New(http.StatusNotFound, "exec_not_found", "No such exec instance: %s", shorten(id))
}

func (c *container) findExec(id string) *exec {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.execs, func(e *exec) bool { return e.id == id }); i >= 0 {
		return c.execs[i]
	}
	return nil
}

// execStart is the body of an exec's start call.
type execStart struct {
	detach  bool
	framing framing
	size    [2]uint16
}

func (s *execStart) decode(body []byte) error {
	if len(body) == 0 {
		return nil
	}
	return fields{
		"Detach": boolean(&s.detach), "Tty": boolean(&s.framing.tty), "ConsoleSize": consoleSize(&s.size),
		// dockerode sends its own options along.
		"hijack": ignored, "stream": ignored, "stdin": ignored, "stdout": ignored, "stderr": ignored,
	}.decode(body)
}

// startExec lets the program go on if the client leaves, as Docker does, but only to its time limit.
func (d *Door) startExec(k *call) error {
	e, err := k.space.findExec(k.name)
	if err != nil {
		return err
	}
	start := execStart{framing: e.order.framing, size: e.order.size}
	if err := k.compute(func() error { return start.decode(k.body) }); err != nil {
		return err
	}
	// A half-close must not cancel anything.
	k.container = e.container
	ctx, end, err := d.beginStream(context.WithoutCancel(k.ctx), k, start.framing.tty)
	if err != nil {
		return err
	}
	defer end()
	k.ctx = ctx
	if k.space.execs.Add(1) > maxExecs {
		k.space.execs.Add(-1)
		return problem.New(http.StatusTooManyRequests, "too_many_execs", "you have %d execs running; wait for some to end", maxExecs).Retry(1)
	}
	grant, err := d.admitExec(k, e, e.order.stdin && !start.detach)
	if err != nil {
		k.space.execs.Add(-1)
		return err
	}
	output := k.space.output.newBuffer(0, d.Now)
	cursor := output.open(false, true)
	defer cursor.close()
	e.setSize(start.size)
	go func() {
		ended, _ := e.run(grant, output) // the output and the exit code tell of an error
		e.container.mu.Lock()
		e.lastUsed = d.Now()
		e.container.mu.Unlock()
		e.container.space.execs.Add(-1)
		e.finish(ended)
		output.endRun()
	}()
	if start.detach {
		return k.NoContent(http.StatusOK)
	}
	a := attachment{framing: start.framing, output: cursor, endsInput: true}
	if e.order.stdin {
		a.input = e.input
	}
	return a.serve(ctx, k)
}

func (d *Door) admitExec(k *call, e *exec, streamsStdin bool) (grant *admission.Grant, err error) {
	s, err := e.container.running()
	if err != nil {
		return nil, err
	}
	err = d.reserveStored(k, e.bodyBytes+e.container.bodyBytes)
	defer k.share.Close()
	if err != nil {
		return nil, err
	}
	env := e.env.Swap(nil)
	if env == nil || e.ctx.Err() != nil {
		return nil, problem.New(http.StatusConflict, "exec_used", "exec %s has run already, or its container has stopped since; create another", e.id)
	}
	e.claimed.Store(true)
	var req admission.Request
	err = k.compute(func() (err error) {
		req, err = e.order.request(e.container, s.sandbox, *env, streamsStdin)
		return err
	})
	if err == nil {
		_, grant, err = d.admit(k.ctx, k.who, req)
	}
	if err != nil {
		e.finish(exit{code: exitRefused})
	}
	return grant, err
}

func resizeExec(k *call) error {
	e, err := k.space.findExec(k.name)
	if err != nil {
		return err
	}
	return e.resize(k)
}

func inspectExec(k *call) error {
	e, err := k.space.findExec(k.name)
	if err != nil {
		return err
	}
	if err := k.share.ReserveAnswer(k.ctx, int64(e.bodyBytes)); err != nil {
		return err
	}
	var code *int
	if closed(e.done) {
		code = &e.exit.code
	}
	o := e.order
	return rest.Reply(k, http.StatusOK, object{
		"ID": e.id, "ContainerID": e.container.id, "Running": code == nil && e.claimed.Load(), "ExitCode": code, "Pid": 0,
		"OpenStdin": o.stdin, "OpenStdout": o.framing.stdout, "OpenStderr": o.framing.stderr, "CanRemove": false, "DetachKeys": "",
		"ProcessConfig": object{"tty": o.framing.tty, "entrypoint": o.cmd[0], "arguments": o.cmd[1:], "privileged": false, "user": o.user},
	})
}
