package sandboxes

import (
	"context"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// Kill sends a signal to the main program. After SIGKILL it waits for the program's end.
func (sb *Sandbox) Kill(ctx context.Context, signal int) error {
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
		return false, nil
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

// Restart is [Sandbox.Stop] and then [Sandbox.Start], with no automatic removal between them.
func (sb *Sandbox) Restart(ctx context.Context, who admission.Caller, signal int, grace time.Duration) error {
	defer sb.autoRemove()
	defer sb.count(&sb.restarts)()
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
		return problem.New(http.StatusConflict, "container_running", "cannot remove container %s: it is running; stop it first, or use --force", sb.Name)
	}
	sb.remove()
	return nil
}

// autoRemove removes a sandbox with [Config.AutoRemove], if it has stopped and is not being restarted.
func (sb *Sandbox) autoRemove() {
	due := func() bool {
		sb.mu.Lock()
		defer sb.mu.Unlock()
		return sb.AutoRemove && sb.state.Status == StatusExited && sb.restarts == 0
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
	sb.tenant.drop(sb)
	sb.mu.Lock()
	defer sb.mu.Unlock()
	close(sb.removed)
	// Clients may be attached to a run that will never come, or waiting for it.
	sb.state.Main.finish(sb.state.Exit)
	sb.output.endRun()
	sb.output.discard()
	for _, e := range sb.execs {
		sb.tenant.refund(e.cost)
	}
	sb.execs = nil
}
