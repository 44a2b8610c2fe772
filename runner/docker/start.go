package docker

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

// Start implements [runner.Backend]. Once an image has been used, it takes three
// engine calls: create, attach and start. A disk takes more.
func (e *Engine) Start(ctx context.Context, launch runner.Launch) (runner.Sandbox, error) {
	if err := checkLaunch(launch); err != nil {
		return nil, err
	}
	for retried := false; ; retried = true {
		at, err := e.prepare(ctx, launch)
		if err != nil {
			return nil, err
		}
		sandbox, err := e.start(ctx, launch, at)
		if err == nil || ctx.Err() != nil || errors.Is(err, runner.ErrUnenforced) || errors.Is(err, runner.ErrUnavailable) {
			return sandbox, err
		}
		// Anyone may prune an image or a volume. No program has been sent yet, so
		// a second try runs nothing twice.
		lost := e.evictMissing(ctx, launch.Image, at) || errdefs.IsNotFound(err) // another start may have put it back
		if !lost || retried {
			return nil, e.explainSnap(err, launch.Container)
		}
	}
}

// Provide does the slow part of a first start ahead of it: it loads the image if
// the engine lacks it, and fills its guest's volume. Once done, it costs nothing.
func (e *Engine) Provide(ctx context.Context, image runner.Image) error {
	if !image.Pinned() {
		return runner.Unenforced("the image is not named by its digests")
	}
	return e.provide(ctx, image, &prepared{})
}

func (e *Engine) provide(ctx context.Context, image runner.Image, at *prepared) (err error) {
	if at.image, err = e.image(ctx, image); err == nil && image.GuestFrom != nil {
		at.guest, err = e.guestVolume(ctx, *image.GuestFrom)
	}
	return err
}

// prepare finds or makes in the engine what the launch needs.
func (e *Engine) prepare(ctx context.Context, launch runner.Launch) (prepared, error) {
	tier := launch.Container.Isolation
	at := prepared{owner: e.owner, runtime: e.runtimes[tier]}
	facts, err := e.cachedFacts(ctx)
	if err != nil {
		return at, err
	}
	if len(facts.Lacks) > 0 {
		return at, runner.Unenforced("the engine lacks %s", strings.Join(facts.Lacks, ", "))
	}
	if !slices.Contains(facts.Tiers, tier) {
		return at, runner.Unenforced("the engine has no runtime %q for the isolation tier %q", at.runtime, tier)
	}
	if required := runner.RequireUserNamespace(launch.Container, facts.UserNamespace); !required.Met {
		return at, runner.Unenforced("%s", required.Reason)
	}
	at.unconfined, at.systemdSwap = facts.Unconfined, facts.CgroupVersion == "2" && facts.CgroupDriver == "systemd"
	if err := e.provide(ctx, launch.Image, &at); err != nil {
		return at, err
	}
	at.skipNetwork = e.skipNetworkSetup && canSkipNetworkSetup(launch.Container, facts)
	at.system, err = e.systemFiles(ctx, launch.Image, needsOf(launch.Container, at, facts.CPUs))
	return at, err
}

// canSkipNetworkSetup reports whether NetworkDisabled makes the start faster. The container
// has its own network namespace either way, and runc brings up its loopback.
func canSkipNetworkSetup(c runner.Container, facts engineFacts) bool {
	return c.Network == "none" && c.Isolation == runner.IsolationContainer && !c.Covers(hostsPath) &&
		!facts.Rootless && versions.LessThan(facts.APIVersion, fastNetworkAPI)
}

// evictMissing drops from the caches what the engine no longer has, and reports
// whether there was any.
func (e *Engine) evictMissing(ctx context.Context, image runner.Image, at prepared) bool {
	lost := false
	if _, found, err := e.findImage(ctx, image); err == nil && !found {
		e.images.Remove(image.Manifest)
		lost = true
	}
	for _, v := range []populatedVolume{at.guest, at.system.volume} {
		if v.name != "" && e.volumeMissing(ctx, v) {
			e.forgetVolume(v.name)
			e.removeVolume(v.name)
			lost = true
		}
	}
	return lost
}

func (e *Engine) start(ctx context.Context, launch runner.Launch, at prepared) (runner.Sandbox, error) {
	if launch.Disk != nil {
		return e.startKept(ctx, launch, at)
	}
	r, h := request(launch, at), &host{engine: e, name: newName()}
	attach := func() (*guest.Stream, error) { return e.createAndAttach(ctx, r, h.name) }
	if r.host.Runtime == e.runtimes[runner.IsolationGVisor] {
		return guest.Start(ctx, gvisorHost{h}, attach)
	}
	return guest.Start(ctx, h, attach)
}

func (e *Engine) createAndAttach(ctx context.Context, r createRequest, name string) (*guest.Stream, error) {
	// The engine finishes a call that its client has dropped, so giving up half
	// way would leave a container that appears after its removal.
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	created, err := e.api.ContainerCreate(calls, r.config, r.host, nil, nil, name)
	if err != nil {
		return nil, e.wrapError("creating the container", err)
	}
	if err := errors.Join(checkWarnings(created.Warnings), ctx.Err()); err != nil {
		return nil, err
	}
	if err := e.place(calls, created.ID, "/", r.placed); err != nil {
		return nil, e.wrapError("preparing the container's root", err)
	}
	return e.attach(ctx, created.ID)
}

// attach attaches to a container that is not running, and starts it.
func (e *Engine) attach(ctx context.Context, id string) (*guest.Stream, error) {
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	attached, err := e.api.ContainerAttach(calls, id, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, e.wrapError("attaching to the container", err)
	}
	stream := guest.NewStream(attached.Conn, func(_ context.Context, stdout, stderr io.Writer) error {
		_, err := stdcopy.StdCopy(stdout, stderr, attached.Reader)
		return err
	})
	if err := e.api.ContainerStart(calls, id, container.StartOptions{}); err != nil {
		stream.Close()
		return nil, e.wrapError("starting the container", err)
	}
	return stream, nil
}

// checkWarnings treats a warning as a setting that the engine dropped, unless it
// is known not to be one.
func checkWarnings(warnings []string) error {
	for _, warning := range warnings {
		if !strings.HasPrefix(warning, "IPv4 forwarding is disabled") {
			return runner.Unenforced("the engine warned: %s", warning)
		}
	}
	return nil
}
