package core

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies"
)

// The actions of the records that the gateway makes of what it loads.
const (
	ActionActivate = "activate"
	ActionShadow   = "shadow"
	ActionReject   = "reject"
)

// policyWatch keeps the policy in force, and its shadow, in step with their files.
// A revision is in the log before any decision under it, and a broken change leaves the last good one.
type policyWatch struct {
	core           *Core
	active, shadow policySource
	// newest is the highest serial of any bundle that this log has seen in force.
	newest int64
}

// policySource is a folder or a bundle, and the revision last loaded from it.
type policySource struct {
	name, action, path string
	load               func(path string) (*policies.Revision, error)
	revision           atomic.Pointer[policies.Revision]
	// loaded and seen are the fingerprints of the files at the last load and the last look.
	loaded, seen string
	// A bundle has a public key, and key is its text at the last load.
	keyPath, key string
}

// policyDetail is the detail payload of a policy record.
type policyDetail struct {
	Source string `json:"source"`
	Error  string `json:"error,omitempty"`
	// BundleKey is the public key that verified a bundle.
	BundleKey string `json:"bundle_key,omitempty"`
	// NewestBundle is carried from each record to the next, so that a restart cannot roll a bundle back.
	NewestBundle int64 `json:"newest_bundle,omitempty"`
}

func newPolicyWatch(ctx context.Context, c *Core) (*policyWatch, error) {
	w := &policyWatch{core: c}
	w.active = policySource{name: "policy", action: ActionActivate, path: c.Path(state.PoliciesDir), load: policies.Load}
	if bundle := c.Config.Policy.Bundle; bundle != "" {
		w.active.path, w.active.keyPath, w.active.load = c.Path(bundle), c.Path(c.Config.Policy.BundleKey), w.loadBundle
	}
	if shadow := c.Config.Policy.Shadow; shadow != "" {
		w.shadow = policySource{name: "shadow", action: ActionShadow, path: c.Path(shadow), load: policies.Load}
	}
	last, found, err := c.Ledger.Last(ctx, audit.KindPolicy)
	if err != nil {
		return nil, err
	}
	var detail policyDetail
	if found {
		if err := json.Unmarshal(last.Payloads[audit.PayloadDetail], &detail); err != nil {
			return nil, fmt.Errorf("reading the last policy record: %w", err)
		}
	}
	w.newest = detail.NewestBundle
	for _, source := range w.sources() {
		source.loaded = source.fingerprint()
		revision, err := source.load(source.path)
		if err == nil {
			err = w.activate(ctx, source, revision)
		}
		if err != nil {
			return nil, fmt.Errorf("loading the %s: %w", source.name, err)
		}
		c.Metrics.ReloadBroken.WithLabelValues(source.name).Set(0)
	}
	return w, nil
}

func (w *policyWatch) sources() []*policySource {
	if w.shadow.path == "" {
		return []*policySource{&w.active}
	}
	return []*policySource{&w.active, &w.shadow}
}

func (w *policyWatch) current() (active, shadow *policies.Revision) {
	return w.active.revision.Load(), w.shadow.revision.Load()
}

func (w *policyWatch) loadBundle(string) (*policies.Revision, error) {
	revision, key, err := w.core.LoadSignedBundle()
	w.active.key = string(key)
	if err == nil && revision.Serial() < w.newest {
		return nil, fmt.Errorf("the bundle is older than one that was in force (serial %d, after %d); to go back, build and sign the old rules again", revision.Serial(), w.newest)
	}
	return revision, err
}

func (s *policySource) fingerprint() string {
	// An error counts as content, so that it is reported once and its mending is noticed.
	fingerprint := fmt.Sprint(policies.Fingerprint(s.path))
	if s.keyPath != "" {
		fingerprint += fmt.Sprint(policies.Fingerprint(s.keyPath))
	}
	return fingerprint
}

func (w *policyWatch) poll(ctx context.Context) {
	for _, source := range w.sources() {
		// Files are loaded once they have stood still from one look to the next, and only
		// if they still do afterwards, so that a change to several is taken up as one.
		now, before := source.fingerprint(), source.seen
		if source.seen = now; now == source.loaded || now != before {
			continue
		}
		revision, err := source.load(source.path)
		if source.fingerprint() != now {
			continue
		}
		if err == nil {
			err = w.activate(ctx, source, revision)
		} else {
			detail := policyDetail{Source: source.name, Error: err.Error(), NewestBundle: w.newest}
			err = errors.Join(err, w.core.Record(ctx, audit.Leaf{Kind: audit.KindPolicy, Action: ActionReject}, detail, nil))
		}
		w.core.Reloaded(source.name, err)
		if !errors.Is(err, ledger.ErrUnavailable) {
			source.loaded = now
		}
	}
}

func (w *policyWatch) activate(ctx context.Context, source *policySource, revision *policies.Revision) error {
	if last := source.revision.Load(); last != nil && last.Digest() == revision.Digest() && revision.Serial() <= w.newest {
		return nil
	}
	leaf := audit.Leaf{Kind: audit.KindPolicy, Action: source.action, Policy: revision.Digest()}
	detail := policyDetail{Source: source.name, BundleKey: source.key, NewestBundle: max(w.newest, revision.Serial())}
	if err := w.core.Record(ctx, leaf, detail, map[string][]byte{audit.PayloadRevision: revision.Bytes()}); err != nil {
		return err
	}
	w.newest = detail.NewestBundle
	source.revision.Store(revision)
	if source == &w.active {
		w.core.drain()
	}
	w.core.Logger.Info("policy loaded", "source", source.name, "revision", revision.Digest())
	return nil
}
