package core

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// policyWatch reloads the active policy and its shadow when their files change.
// A revision is in the log before any decision under it.
type policyWatch struct {
	core           *Core
	active, shadow policySource
	// newest is the highest serial of any bundle that this log records as active.
	newest int64
}

// policySource is a folder or a bundle, and the revision last loaded from it.
type policySource struct {
	name, action, path string
	load               func(path string) (*policies.Revision, error)
	revision           atomic.Pointer[policies.Revision]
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
	w.active = policySource{name: "policy", action: actionActivate, path: c.Path(state.PoliciesDir), load: site.Load}
	if bundle := c.Config.Policy.Bundle; bundle != "" {
		w.active.path, w.active.keyPath, w.active.load = c.Path(bundle), c.Path(c.Config.Policy.BundleKey), w.loadBundle
	}
	if shadow := c.Config.Policy.Shadow; shadow != "" {
		w.shadow = policySource{name: "shadow", action: actionShadow, path: c.Path(shadow), load: site.Load}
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
	for _, source := range []*policySource{&w.active, &w.shadow} {
		if source.path == "" {
			continue
		}
		if err := c.watch(ctx, w.reloader(source)); err != nil {
			return nil, fmt.Errorf("loading the %s: %w", source.name, err)
		}
	}
	return w, nil
}

func (w *policyWatch) reloader(source *policySource) *reloader {
	return &reloader{
		source: source.name, fingerprint: source.fingerprint,
		load: func() (activation, error) {
			revision, err := source.load(source.path)
			return func(ctx context.Context) error { return w.activate(ctx, source, revision) }, err
		},
		reject: func(ctx context.Context, cause error) error {
			detail := policyDetail{Source: source.name, Error: cause.Error(), NewestBundle: w.newest}
			return w.core.record(ctx, audit.Leaf{Kind: audit.KindPolicy, Action: actionReject}, detail, nil)
		},
	}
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
	// An error counts as content, so that it is reported once and its repair is noticed.
	fingerprint := fmt.Sprint(site.Fingerprint(s.path))
	if s.keyPath != "" {
		fingerprint += fmt.Sprint(site.Fingerprint(s.keyPath))
	}
	return fingerprint
}

func (w *policyWatch) activate(ctx context.Context, source *policySource, revision *policies.Revision) error {
	if last := source.revision.Load(); last != nil && last.Digest() == revision.Digest() && revision.Serial() <= w.newest {
		return nil
	}
	leaf := audit.Leaf{Kind: audit.KindPolicy, Action: source.action, Policy: revision.Digest()}
	detail := policyDetail{Source: source.name, BundleKey: source.key, NewestBundle: max(w.newest, revision.Serial())}
	if err := w.core.record(ctx, leaf, detail, map[string][]byte{audit.PayloadRevision: revision.Bytes()}); err != nil {
		return err
	}
	w.newest = detail.NewestBundle
	source.revision.Store(revision)
	if source == &w.active {
		w.core.drain()
	}
	w.core.Logger.Info("policy loaded", "source", source.name, "revision", revision.Digest())
	for _, warning := range revision.Warnings() {
		w.core.Logger.Warn("part of the policy has no effect", "source", source.name, "warning", warning)
	}
	return nil
}
