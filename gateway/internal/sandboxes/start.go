package sandboxes

import (
	"context"
	"slices"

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
		return false, errNoContainer(sb.Name)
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
	sb.state.Status, sb.state.Started, sb.state.Exit = StatusRunning, sb.tenant.service.Now(), Exit{}
	main := sb.state.Main
	sb.mu.Unlock()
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

// admitMain first replaces a container that has ended, with one from the same image digest.
func (sb *Sandbox) admitMain(ctx context.Context, who admission.Caller) (_ *admission.Grant, err error) {
	c := sb.State().Container
	if c.Ended() != "" {
		<-c.Removed()
		if c, err = sb.newContainer(ctx, who, c.Decision.PinnedImage(), ""); err != nil {
			return nil, err
		}
		sb.mu.Lock()
		sb.state.Container = c
		sb.mu.Unlock()
	}
	parsed, err := parse(ctx, func() (request.Parsed, error) { return sb.MainRequest(c.Spec.Program) })
	if err != nil {
		return nil, err
	}
	// A working folder inside a tmpfs must be made. Any other is the image's: a mount there would hide its files.
	dir := c.Spec.Program.WorkDir
	if slices.ContainsFunc(c.Spec.Container.Tmpfs, func(t runner.Tmpfs) bool { return dir != t.Target && request.Within(dir, t.Target) }) {
		if err := sb.makeFolder(ctx, who, dir); err != nil {
			return nil, err
		}
	}
	return sb.tenant.service.Gate.Require(ctx, who, admission.NewStart(c, parsed))
}
