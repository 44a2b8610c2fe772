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
	"github.com/sallyport-dev/sallyport/policies/site"
)

// The sources of policy, in records, metrics and the server log.
const (
	sourcePolicy = "policy"
	sourceShadow = "shadow"
)

// policyWatch reloads the active policy and its shadow when they change.
// A revision is in the log before any decision under it.
type policyWatch struct {
	core           *Core
	active, shadow atomic.Pointer[policies.Revision]
	// shadowFolder is the setting from which the shadow was loaded.
	shadowFolder string
	// remote is nil unless the active policy is a bundle that is fetched.
	remote *bundlePoller
	// newest is the highest serial of any bundle that this log records as active.
	newest int64
}

// policyDetail is the detail payload of a policy record.
type policyDetail struct {
	Source string `json:"source"`
	// From is the shadow's folder, or where a bundle was fetched from.
	From  string `json:"from,omitempty"`
	Error string `json:"error,omitempty"`
	// BundleKey is the public key that verified a bundle, and BundleSerial is the bundle's revision.
	BundleKey    string `json:"bundle_key,omitempty"`
	BundleSerial int64  `json:"bundle_serial,omitempty"`
	provenance
	// NewestBundle is carried from each record to the next, so that a restart cannot roll a bundle back.
	NewestBundle int64 `json:"newest_bundle,omitempty"`
}

func newPolicyWatch(ctx context.Context, c *Core) (*policyWatch, error) {
	w := &policyWatch{core: c}
	var err error
	switch source, remote := c.BundleSource(); {
	case remote:
		err = w.watchRemoteBundle(ctx, source)
	case c.Config.Policy.Bundle != "":
		err = c.watch(ctx, w.reloader(sourcePolicy, w.loadBundleFile, func() string { return c.fingerprint(c.Config.Policy.Bundle, c.Config.Policy.BundleKey) }))
	default:
		err = c.watch(ctx, w.reloader(sourcePolicy, w.loadFolder, func() string { return c.fingerprint(state.PoliciesDir) }))
	}
	if err != nil {
		return nil, fmt.Errorf("loading the policy: %w", err)
	}
	if err := c.watch(ctx, w.reloader(sourceShadow, w.loadShadow, w.shadowFingerprint)); err != nil {
		return nil, fmt.Errorf("loading the shadow: %w", err)
	}
	return w, nil
}

func (w *policyWatch) reloader(source string, load func() (activation, error), fingerprint func() string) *reloader {
	return &reloader{source: source, fingerprint: fingerprint, load: load, reject: func(ctx context.Context, cause error) error {
		if errors.Is(cause, ledger.ErrUnavailable) {
			return nil // the change was not at fault, and is tried again
		}
		return w.record(ctx, actionReject, policyDetail{Source: source, Error: cause.Error()}, nil)
	}}
}

// fingerprint counts an error as content, so that it is reported once and its repair is noticed.
func (c *Core) fingerprint(names ...string) (fingerprint string) {
	for _, name := range names {
		fingerprint += fmt.Sprint(site.Fingerprint(c.Path(name)))
	}
	return fingerprint
}

func (w *policyWatch) current() (active, shadow *policies.Revision) {
	return w.active.Load(), w.shadow.Load()
}

func (w *policyWatch) loadFolder() (activation, error) {
	revision, err := site.Load(w.core.Path(state.PoliciesDir))
	return w.activation(revision, policyDetail{provenance: provenanceOf(w.core.Running, w.core.Path(state.PoliciesDir))}), err
}

func (w *policyWatch) loadBundleFile() (activation, error) {
	revision, key, err := w.core.LoadSignedBundle()
	if err == nil {
		err = w.checkSerial(revision)
	}
	return w.activation(revision, policyDetail{BundleKey: string(key)}), err
}

func (w *policyWatch) checkSerial(revision *policies.Revision) error {
	if err := w.readNewest(w.core.Running); err != nil {
		return err
	}
	if revision.Serial() < w.newest {
		return fmt.Errorf("the bundle is older than one that was in force (serial %d, after %d); to go back, build and sign the old rules again", revision.Serial(), w.newest)
	}
	return nil
}

// readNewest looks at the log each time, since another replica may have put a newer bundle in force.
func (w *policyWatch) readNewest(ctx context.Context) error {
	last, found, err := w.core.Ledger.Last(ctx, audit.KindPolicy)
	if err != nil {
		return errors.Join(ledger.ErrUnavailable, err)
	}
	var detail policyDetail
	if found {
		if err := json.Unmarshal(last.Payloads[audit.PayloadDetail], &detail); err != nil {
			return fmt.Errorf("reading the last policy record: %w", err)
		}
	}
	w.newest = max(w.newest, detail.NewestBundle)
	return nil
}

// activation puts a revision in force, unless it is already.
func (w *policyWatch) activation(revision *policies.Revision, detail policyDetail) activation {
	return func(ctx context.Context) error {
		if last := w.active.Load(); last != nil && last.Digest() == revision.Digest() && revision.Serial() <= w.newest {
			return nil
		}
		detail.Source = sourcePolicy
		if err := w.record(ctx, actionActivate, detail, revision); err != nil {
			return err
		}
		w.active.Store(revision)
		w.core.drain()
		w.logLoaded(sourcePolicy, revision)
		return nil
	}
}

// record appends a policy record. revision is nil for one that loads nothing.
func (w *policyWatch) record(ctx context.Context, action string, detail policyDetail, revision *policies.Revision) error {
	if err := w.readNewest(ctx); err != nil {
		return err
	}
	leaf, payloads := audit.Leaf{Kind: audit.KindPolicy, Action: action}, map[string][]byte{}
	if detail.NewestBundle = w.newest; revision != nil {
		leaf.Policy, payloads[audit.PayloadRevision], detail.NewestBundle = revision.Digest(), revision.Bytes(), max(w.newest, revision.Serial())
		detail.BundleSerial = revision.Serial()
	}
	err := w.core.record(ctx, leaf, detail, payloads)
	if err == nil {
		w.newest = detail.NewestBundle
	}
	return err
}

func (w *policyWatch) logLoaded(source string, revision *policies.Revision) {
	w.core.Logger.Info("policy loaded", "source", source, "revision", revision.Digest())
	for _, warning := range revision.Warnings() {
		w.core.Logger.Warn("part of the policy has no effect", "source", source, "warning", warning)
	}
}
