package core

import (
	"context"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
)

// reloadInterval is how often policy, trust and contract files are checked for changes.
const reloadInterval = 250 * time.Millisecond

// The actions of the records that the gateway makes of what it loads.
const (
	actionActivate  = "activate"
	actionShadow    = "shadow"
	actionShadowOff = "shadow_off"
	actionReject    = "reject"
)

// activation records what was loaded, and then puts it into effect.
type activation func(context.Context) error

// reloader reloads a set of files when they change. A broken change leaves the last good version in effect.
type reloader struct {
	// source names the files in metrics and in the server log.
	source string
	// fingerprint changes whenever the files do, or the error in reading them.
	fingerprint func() string
	load        func() (activation, error)
	// reject records a change that did not load.
	reject func(ctx context.Context, cause error) error
	// loaded and polled are the fingerprints at the last load and the last poll.
	loaded, polled string
}

// watch loads the files now, and again on each change once housekeeping has started.
func (c *Core) watch(ctx context.Context, r *reloader) error {
	r.loaded = r.fingerprint()
	activate, err := r.load()
	if err != nil {
		return err
	}
	c.reloaders = append(c.reloaders, r)
	c.Metrics.ReloadBroken.WithLabelValues(r.source).Set(0)
	return activate(ctx)
}

// reload loads files that have changed, once they are the same in two successive polls
// and still are after loading. So a change to several files takes effect as one.
func (c *Core) reload(ctx context.Context) {
	for _, r := range c.reloaders {
		now, before := r.fingerprint(), r.polled
		if r.polled = now; now == r.loaded || now != before {
			continue
		}
		activate, err := r.load()
		if r.fingerprint() != now {
			continue
		}
		if err == nil {
			err = activate(ctx)
		} else {
			err = errors.Join(err, r.reject(ctx, err))
		}
		c.reloaded(r.source, err)
		if !errors.Is(err, ledger.ErrUnavailable) {
			r.loaded = now
		}
	}
}

// reloaded reports how loading a changed source went, in the metrics and to the operator.
func (c *Core) reloaded(source string, err error) {
	if err != nil {
		c.Metrics.Reloads.WithLabelValues(source, "failed").Inc()
		c.Metrics.ReloadBroken.WithLabelValues(source).Set(1)
		c.Logger.Error("a change could not be loaded", "source", source, "error", err)
		return
	}
	c.Metrics.Reloads.WithLabelValues(source, "ok").Inc()
	c.Metrics.ReloadBroken.WithLabelValues(source).Set(0)
}
