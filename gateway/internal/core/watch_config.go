package core

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	sourceConfig = "config"
	actionReload = "reload"
)

// configWatch follows config.yaml. A change is in the log before it takes effect.
type configWatch struct {
	core *Core
	// started is the file as it was at the start, without what flags override.
	started config.Config
	// current is the settings in effect, and waiting names the changed sections that need a restart.
	current config.Config
	waiting []string
}

func newConfigWatch(ctx context.Context, c *Core) (*configWatch, error) {
	started, err := config.Load(c.Path(state.ConfigFile))
	if err != nil {
		return nil, err
	}
	w := &configWatch{core: c, started: started, current: c.Config}
	w.warnOfMissingFiles()
	return w, c.watch(ctx, &reloader{source: sourceConfig, fingerprint: w.fingerprint, load: w.load, reject: w.reject})
}

func (w *configWatch) fingerprint() string {
	text, err := textfile.Read(w.core.Path(state.ConfigFile))
	return fmt.Sprint(sha256.Sum256(text), err)
}

func (w *configWatch) load() (activation, error) {
	path := w.core.Path(state.ConfigFile)
	next, err := config.Load(path)
	// A file that is being rewritten is empty for a while, and the defaults have no company proxy and guard no secret's host.
	loosens := len(w.current.Secrets) > 0 || slices.Contains(w.current.Differences(next), "egress")
	if text, _ := textfile.Read(path); err == nil && loosens && len(bytes.TrimSpace(text)) == 0 {
		err = errors.New(path + " is empty; write {} in it to go back to the defaults")
	}
	return func(ctx context.Context) error { return w.activate(ctx, next) }, err
}

// reject leaves the cause out of the record, since it may quote a credential that was pasted into the file.
func (w *configWatch) reject(ctx context.Context, _ error) error {
	detail := map[string]string{"error": "config.yaml does not load, so the settings are unchanged; the server log has the cause"}
	return w.core.record(ctx, audit.Leaf{Kind: audit.KindConfig, Action: actionReject}, detail, nil)
}

func (w *configWatch) activate(ctx context.Context, next config.Config) error {
	reloaded := w.current.Reloaded(next)
	changed, waiting := w.current.Differences(reloaded), w.started.Reloaded(next).Differences(next)
	if len(changed) == 0 && slices.Equal(waiting, w.waiting) {
		return nil
	}
	settings, err := reloaded.Recordable()
	if err != nil {
		return err
	}
	detail := map[string]any{"changed": append([]string{}, changed...), "need_restart": append([]string{}, waiting...), "config": settings}
	if err := w.core.record(ctx, audit.Leaf{Kind: audit.KindConfig, Action: actionReload}, detail, nil); err != nil {
		return err
	}
	w.current, w.waiting = reloaded, waiting
	if len(changed) > 0 {
		w.core.SetLive(reloaded.Live(w.core.Dir))
		w.core.Logger.Info("settings reloaded", "changed", changed)
		w.warnOfMissingFiles()
	}
	if len(waiting) > 0 {
		w.core.Logger.Warn("these changed settings take effect only after a restart", "settings", waiting)
	}
	return nil
}

func (w *configWatch) warnOfMissingFiles() {
	for name, secret := range w.core.Live().Secrets {
		if info, err := os.Stat(secret.File); err != nil || info.Size() == 0 {
			w.core.Logger.Warn("the file of a secret is missing or empty, so requests that use it are refused", "secret", name)
		}
	}
}
