package admission

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
	"github.com/sallyport-dev/sallyport/signing"
)

// A container's hard deadline is its own time limit plus both of these.
const (
	// startAllowance is how long it may take to start.
	startAllowance = 90 * time.Second
	// resultAllowance covers a slow reader of the output, and a slow engine.
	resultAllowance = runner.MaxOutputWait + 30*time.Second
)

// launch gets the admitted container, warm or cold, to last for lifetime.
func (g *Grant) launch(ctx context.Context, lifetime time.Duration, progress Progress) (*Container, error) {
	options := g.gate.options
	defer options.Metrics.Stage(metrics.StageStart, time.Now())
	ctx, cancel := cancelWith(ctx, g.live)
	defer cancel()
	image, err := g.runnerImage(ctx, nil)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	disk, order, err := g.takeDisk(lifetime)
	if err != nil {
		return nil, err
	}
	var sandbox runner.Sandbox
	kind, warm, ok := "warm", "", false
	if disk == nil {
		sandbox, warm, ok = g.gate.takeWarm(g.eval.who.Name, pool.Request{Launch: g.launchFor(image, lifetime), Script: g.eval.req.Script})
	}
	if !ok {
		kind = "cold"
		if sandbox, _, err = g.startCold(ctx, lifetime, order, progress); err != nil {
			g.giveBackDisk(disk)
			return nil, err
		}
	}
	options.Metrics.Starts.WithLabelValues(kind).Inc()
	c := g.newContainer(sandbox, warm, lifetime, disk)
	c.startMeter(true)
	g.prepareSecrets(c)
	if err := c.openTunnel(ctx); err != nil {
		g.abort(c)
		return nil, err
	}
	return c, nil
}

func (g *Grant) launchFor(image runner.Image, lifetime time.Duration) runner.Launch {
	return runner.Launch{
		Decision: g.eval.id, Image: image, Container: g.Spec().Container,
		Deadline: g.gate.options.Now().Add(g.longestLifetime(lifetime) + startAllowance + resultAllowance),
	}
}

func (g *Grant) startCold(ctx context.Context, lifetime time.Duration, disk *runner.Disk, progress Progress) (runner.Sandbox, runner.Launch, error) {
	image, err := g.provide(ctx, progress)
	if err != nil {
		return nil, runner.Launch{}, err
	}
	// An engine with a socket here starts containers on the gateway's own cores.
	if len(g.eval.input.Host.Sockets) > 0 {
		defer g.gate.workTurn(ctx, g.eval.who.Name)()
	}
	launch := g.launchFor(image, lifetime)
	launch.Disk = disk
	starting, cancel := context.WithTimeout(ctx, startAllowance)
	defer cancel()
	sandbox, err := g.gate.startConfirmed(starting, launch)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case !errors.Is(err, runner.ErrUnavailable) && !errors.Is(err, runner.ErrUnenforced) && !errors.Is(err, runner.ErrNoDisk):
		err = problem.New(http.StatusServiceUnavailable, "start_failed", "the container did not start; the operator's log has the cause, under this decision's id").Because(err)
	}
	return sandbox, launch, err
}

// startConfirmed starts a container, and returns it only once its guest has confirmed the tier.
// A guest that is too old for that is let through, so that an image that was signed with it still runs.
func (g *Gate) startConfirmed(ctx context.Context, launch runner.Launch) (runner.Sandbox, error) {
	sandbox, err := g.options.Backend.Start(ctx, launch)
	if err != nil {
		return nil, err
	}
	switch err := runner.ConfirmTier(ctx, sandbox, launch.Container.Isolation); {
	case errors.Is(err, runner.ErrOldGuest):
		g.warnedOfOldGuest.Do(func() { g.options.Logger.Warn("containers start in a tier that is not confirmed", "why", err) })
	case err != nil:
		return nil, errors.Join(err, sandbox.Close())
	}
	return sandbox, nil
}

// provide has the back end fetch the image if it must.
func (g *Grant) provide(ctx context.Context, progress Progress) (runner.Image, error) {
	var fetched atomic.Bool
	image, err := g.runnerImage(ctx, func(read, total int64) {
		fetched.Store(true)
		if progress != nil && ctx.Err() == nil {
			progress(read, total)
		}
	})
	if err == nil {
		err = g.gate.options.Backend.Provide(ctx, image)
	}
	if err == nil && fetched.Load() {
		// The trust folder may have changed during the fetch.
		_, err = g.gate.options.Images.Verify(ctx, g.eval.image.Pinned())
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, runner.ErrUnavailable) || errors.Is(err, runner.ErrUnenforced) {
		return image, errors.Join(ctx.Err(), err)
	}
	return image, errImageUnavailable(err)
}

func errImageUnavailable(cause error) error {
	detail := "the operator's log has the cause, under this decision's id"
	if refusal, ok := errors.AsType[*signing.Error](cause); ok {
		detail = refusal.Error()
	}
	return problem.New(http.StatusServiceUnavailable, "image_unavailable", "an image that the container needs could not be fetched: %s", detail).Because(cause)
}

// runnerImage describes the verified image, and the one that supplies its guest, for the back end.
func (g *Grant) runnerImage(ctx context.Context, progress Progress) (runner.Image, error) {
	image := describeImage(g.eval.image, progress)
	source, err := g.gate.options.Images.GuestSource(ctx, g.eval.image)
	if err != nil {
		return runner.Image{}, errImageUnavailable(err)
	}
	if source == nil && g.Spec().Container.Limits.DiskBytes > 0 {
		source = g.eval.image // mounted, so that root cannot replace the guest
	}
	if source != nil {
		image.GuestFrom = new(describeImage(source, nil))
	}
	return image, nil
}

func describeImage(image *signing.Image, progress Progress) runner.Image {
	return runner.Image{
		Repository: image.Repository, Manifest: image.Manifest, Config: image.Config,
		Open: func(ctx context.Context) (io.ReadCloser, error) {
			archive, err := image.Archive(ctx)
			if err != nil || progress == nil {
				return archive, err
			}
			return &progressReader{ReadCloser: archive, report: progress, total: image.Size}, nil
		},
	}
}

// progressReader reports at its first read, at its end, and a few times a second between.
type progressReader struct {
	io.ReadCloser
	report      Progress
	read, total int64
	last        time.Time
}

func (r *progressReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.read += int64(n)
	if errors.Is(err, io.EOF) || time.Since(r.last) > 200*time.Millisecond {
		r.last = time.Now()
		r.report(min(r.read, r.total), r.total)
	}
	return n, err
}
