package docker

import (
	"net/http"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

func (d *Door) start(k *call) error {
	if k.QueryParam("checkpoint") != "" {
		return problem.Invalid("--checkpoint", "checkpoints are not supported")
	}
	// Old engines took a second HostConfig here. Only what dockerode repeats from the query may be set.
	if len(k.body) > 0 && !isEmpty(k.body) {
		if err := k.compute(func() error { return fields{"detachKeys": ignored}.decode(k.body) }); err != nil {
			return err
		}
	}
	started, err := d.startMain(k)
	switch {
	case err != nil:
		// A client that asked for --rm now waits for the removal.
		k.container.autoRemove()
		return err
	case !started:
		return k.NoContent(http.StatusNotModified)
	}
	return k.NoContent(http.StatusNoContent)
}

// startMain returns once the main process runs. It reports false if it was running already.
func (d *Door) startMain(k *call) (started bool, err error) {
	c := k.container
	if s := c.snapshot(); s.status != statusRunning && s.sandbox.Ended() != "" {
		<-s.sandbox.Removed()
		d.makeRoom(k)
	}
	reserveErr := d.reserveStored(k, c.bodyBytes)
	c.turn.Lock()
	defer c.turn.Unlock()
	if closed(c.removed) {
		return false, errNoContainer(k.name)
	}
	if c.snapshot().status == statusRunning {
		return false, nil
	}
	var grant *admission.Grant
	if err = reserveErr; err == nil {
		grant, err = d.admitMain(k)
	}
	if err != nil {
		c.endRun(exit{code: exitRefused, reason: message(problem.From(err))}, d.Now())
		return false, err
	}
	c.mu.Lock()
	c.status, c.started, c.exit = statusRunning, d.Now(), exit{}
	main := c.main
	c.mu.Unlock()
	if len(main.controls) == 0 {
		main.setSize(c.order.size)
	}
	failed := make(chan error, 1)
	go func() {
		ended, err := main.run(grant, c.output)
		c.endRun(ended, d.Now())
		failed <- err
		c.autoRemove()
	}()
	select {
	case <-main.started:
		return true, nil
	case err := <-failed:
		return true, err
	}
}

// admitMain gives a container whose sandbox has ended a new one, on the same image bytes.
func (d *Door) admitMain(k *call) (*admission.Grant, error) {
	c := k.container
	sandbox := c.snapshot().sandbox
	if sandbox.Ended() != "" {
		var err error
		<-sandbox.Removed()
		if sandbox, _, err = d.openSandbox(k, c.order, pinned(sandbox.Decision.Image)); err != nil {
			return nil, err
		}
		c.mu.Lock()
		c.sandbox = sandbox
		c.mu.Unlock()
	}
	program := sandbox.Spec.Program
	var parsed request.Request
	err := k.compute(func() (err error) {
		parsed, err = programRequest(program.Args, program.WorkDir, variables(c.order.env), program.TTY)
		return err
	})
	if err == nil {
		err = d.makeWorkDir(k, sandbox)
	}
	if err != nil {
		return nil, err
	}
	parsed.Facts.Main, parsed.Facts.Program.StdinStreamed = true, c.order.openStdin
	_, grant, err := d.admit(k.ctx, k.who, admission.Request{Request: parsed, Action: policies.ActionStart, In: sandbox})
	return grant, err
}

// makeWorkDir makes a working folder that lies inside a tmpfs. Any other is the
// image's: a mount there would hide what the image holds.
func (d *Door) makeWorkDir(k *call, sandbox *admission.Container) error {
	dir, c := sandbox.Spec.Program.WorkDir, sandbox.Spec.Container
	if !slices.ContainsFunc(c.Tmpfs, func(t runner.Tmpfs) bool { return dir != t.Target && within(dir, t.Target) }) {
		return nil
	}
	return d.makeFolder(k, dir)
}
