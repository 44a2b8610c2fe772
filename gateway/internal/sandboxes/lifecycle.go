package sandboxes

import (
	"context"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

// Start returns once the main program runs. It reports false if that was running already.
// The caller must have closed its [admission.Share]: the stored request takes its place.
func (sb *Sandbox) Start(ctx context.Context, who admission.Caller) (started bool, err error) {
	if started, err = sb.start(ctx, who); err != nil {
		// A client that asked for automatic removal now waits for it.
		sb.autoRemove()
	}
	return started, err
}

func (sb *Sandbox) start(ctx context.Context, who admission.Caller) (started bool, err error) {
	if s := sb.State(); s.Status != StatusRunning && s.Container.Ended() != "" {
		<-s.Container.Removed()
		sb.makeRoom(ctx, who)
	}
	ctx, share := sb.tenant.service.Gate.OpenShare(ctx, who.Principal)
	defer share.Close()
	err = share.ReserveRequest(ctx, int64(sb.RequestBytes))
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	if closed(sb.removed) {
		return false, errNoContainer(sb.Name())
	}
	if sb.State().Status == StatusRunning {
		return false, nil
	}
	var grant *admission.Grant
	if err == nil {
		grant, err = sb.admitMain(ctx, who)
	}
	if err != nil {
		sb.endRun(Exit{Code: exitRefused, Refusal: problem.From(err)})
		return false, err
	}
	sb.mu.Lock()
	again := sb.state.Status == StatusExited
	sb.state.Status, sb.state.Started, sb.state.Exit, sb.state.Interrupted = StatusRunning, sb.tenant.service.Now(), Exit{}, false
	main := sb.state.Main
	sb.untold = nil // a start is expected to have no processes before it
	sb.mu.Unlock()
	if again {
		_ = sb.save() // at worst a later gateway shows the last run's exit code
	}
	if len(main.controls) == 0 {
		main.setSize(sb.Terminal)
	}
	failed := make(chan error, 1)
	go func() {
		exit, err := main.run(grant, sb.output)
		sb.endRun(exit)
		failed <- err
		sb.autoRemove()
	}()
	select {
	case <-main.started:
		return true, nil
	case err := <-failed:
		return true, err
	}
}

// admitMain first replaces a container that has ended, with one from the same image digest and on any disk that is kept.
func (sb *Sandbox) admitMain(ctx context.Context, who admission.Caller) (*admission.Grant, error) {
	c, err := sb.resume(ctx, who)
	if err != nil {
		return nil, err
	}
	if c.Ended() != "" {
		<-c.Removed()
		if c, err = sb.newContainer(ctx, who, c.Decision.PinnedImage(), "", nil); err != nil {
			return nil, err
		}
		sb.mu.Lock()
		sb.state.Container = c
		sb.mu.Unlock()
	}
	parsed, err := admission.Compute(ctx, func() (request.Parsed, error) { return sb.MainRequest(c.Spec.Program) })
	if err != nil {
		return nil, err
	}
	// A working folder inside a tmpfs or on a disk must be made. Any other is the image's: a mount there would hide its files.
	dir, container := c.Spec.Program.WorkDir, c.Spec.Container
	onDisk := container.Limits.DiskBytes > 0 && !container.Covers(dir) && dir != runner.Workspace && dir != path.Join("/", c.Settings().WorkDir)
	if onDisk || slices.ContainsFunc(container.Tmpfs, func(t runner.Tmpfs) bool { return dir != t.Target && request.Within(dir, t.Target) }) {
		if err := sb.tenant.service.makeFolder(ctx, who, c, dir); err != nil {
			return nil, err
		}
	}
	return sb.tenant.service.Gate.Require(ctx, who, admission.NewStart(c, parsed))
}

// Kill sends a signal to the main program. After SIGKILL it waits for the program's end.
func (sb *Sandbox) Kill(ctx context.Context, signal int) error {
	if signal == SIGKILL && sb.stopInterrupted() {
		return nil
	}
	s, err := sb.Running()
	if err == nil {
		err = s.Main.control(runner.Control{Signal: signal})
	}
	if err == nil && signal == SIGKILL {
		err = s.Main.wait(ctx)
	}
	return err
}

// Stop sends a signal to the main program, and SIGKILL after grace unless that is negative,
// even if the caller leaves. It reports false if the program was not running.
func (sb *Sandbox) Stop(ctx context.Context, signal int, grace time.Duration) (stopped bool, err error) {
	s := sb.State()
	if s.Status != StatusRunning {
		return sb.stopInterrupted(), nil
	}
	if err := s.Main.control(runner.Control{Signal: signal}); err != nil {
		return false, err
	}
	if grace >= 0 {
		s.Main.killAfter(grace)
	}
	if err := s.Main.wait(ctx); err != nil {
		return false, err
	}
	// The name and the quota must be free by the time that the client gets its response.
	sb.autoRemove()
	return true, nil
}

// stopInterrupted ends the execs of a sandbox that was interrupted, and leaves it as any that has stopped. It reports whether it was one.
func (sb *Sandbox) stopInterrupted() bool {
	sb.lifecycle.Lock()
	s := sb.State()
	if s.Interrupted && !closed(sb.removed) {
		s.Container.Release()
		sb.setExited(s.Exit, false)
	}
	sb.lifecycle.Unlock()
	if s.Interrupted {
		sb.autoRemove()
	}
	return s.Interrupted
}

// Restart is [Sandbox.Stop] and then [Sandbox.Start], with no automatic removal between them.
func (sb *Sandbox) Restart(ctx context.Context, who admission.Caller, signal int, grace time.Duration) error {
	defer sb.autoRemove()
	sb.restarts.Add(1)
	defer sb.restarts.Add(-1)
	_, err := sb.Stop(ctx, signal, grace)
	if err == nil {
		_, err = sb.start(ctx, who)
	}
	return err
}

// Remove returns when the sandbox is gone and its quota is free. Without force it refuses a running one.
func (sb *Sandbox) Remove(force bool) error {
	if s := sb.State(); s.Status == StatusRunning && force {
		s.Main.kill() // a start that holds the lifecycle lock may be waiting for it
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	if sb.State().Status == StatusRunning && !force {
		return problem.New(http.StatusConflict, "container_running", "cannot remove container %s: it is running; stop it first, or use --force", sb.Name())
	}
	sb.remove()
	return nil
}

// autoRemove removes a sandbox with [Config.AutoRemove], if it has stopped and is not being restarted.
func (sb *Sandbox) autoRemove() {
	due := func() bool {
		s := sb.State()
		return sb.AutoRemove && s.Status == StatusExited && sb.restarts.Load() == 0 && (!s.Interrupted || !s.hasDisk())
	}
	if !due() {
		return
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	if due() {
		sb.remove()
	}
}

// remove is called with the lifecycle lock held.
func (sb *Sandbox) remove() {
	if closed(sb.removed) {
		return
	}
	s := sb.State()
	if s.Status == StatusRunning {
		s.Main.kill()
		<-s.Main.done
	}
	s.Container.Delete()
	sb.forget()
}
