package core

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/signing"
)

// TrustWatch verifies images against the current trust folder. Each version of
// the folder is in the log before any decision that depends on it.
type TrustWatch struct {
	core     *Core
	verifier *signing.Verifier
	sandbox  atomic.Pointer[state.SandboxImage]

	mu       sync.Mutex
	recorded string
}

func newTrustWatch(ctx context.Context, c *Core) (*TrustWatch, error) {
	sandbox, err := c.SandboxImage()
	if err != nil {
		return nil, err
	}
	verifier, err := signing.NewVerifier(signing.Options{StateDir: c.Dir, Platform: func() signing.Platform {
		facts := c.BackendState.Facts()
		return signing.Platform{Arch: facts.Arch, NoZstd: facts.NoZstd}
	}})
	if err != nil {
		return nil, err
	}
	t := &TrustWatch{core: c, verifier: verifier}
	t.sandbox.Store(&sandbox)
	return t, t.recordChange(ctx, nil)
}

// Verify implements [admission.Images].
func (t *TrustWatch) Verify(ctx context.Context, ref string) (*signing.Image, error) {
	// While the folder is broken the verifier refuses every image, and says why.
	_, broken := t.verifier.Reload()
	image, refusal := t.verifier.Verify(ctx, cmp.Or(ref, t.core.Config.Image.Default, t.sandbox.Load().Pinned()))
	if err := t.recordChange(ctx, broken); err != nil {
		return nil, err
	}
	if refusal == nil && image.Local && t.core.BackendState.Facts().Remote {
		// Otherwise a node would ask a registry, which no trust file may name, for an image that is not there.
		return nil, problem.New(http.StatusUnprocessableEntity, "image_not_in_registry",
			`image %s is signed in the gateway's own store, which a cluster's nodes cannot read; `+
				`the operator can move it to a registry with "sallyport image sign --push" and "sallyport image remove"`, image.Repository)
	}
	return image, refusal
}

// SandboxImage is the reference of the sandbox image in use.
func (t *TrustWatch) SandboxImage() string { return t.sandbox.Load().Pinned() }

// GuestSource implements [admission.Images].
func (t *TrustWatch) GuestSource(ctx context.Context, image *signing.Image) (*signing.Image, error) {
	sandbox := t.sandbox.Load()
	if image.Manifest == sandbox.Manifest || image.Index == sandbox.Manifest {
		return nil, nil
	}
	return t.verifier.Verify(ctx, sandbox.Pinned())
}

func (t *TrustWatch) recordChange(ctx context.Context, broken error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	digest := t.verifier.Digest()
	if digest == t.recorded {
		return nil
	}
	t.core.drain()
	detail := map[string]any{"digest": digest, "trust": json.RawMessage(t.verifier.Summary()), "files": provenanceOf(ctx, t.core.Path(state.TrustDir))}
	if err := t.core.record(ctx, audit.Leaf{Kind: audit.KindTrust, Action: actionActivate}, detail, nil); err != nil {
		return err
	}
	t.recorded = digest
	t.core.reloaded("trust", broken)
	return nil
}

// poll picks up changes that no request has seen yet, so that stale warm containers are removed at once.
func (t *TrustWatch) poll(ctx context.Context) {
	_, broken := t.verifier.Reload()
	_ = t.recordChange(ctx, broken) // tried again at the next poll, and by every request
	if sandbox, err := t.core.SandboxImage(); err == nil && sandbox != *t.sandbox.Load() {
		t.sandbox.Store(&sandbox)
		t.core.drain()
		t.core.Logger.Info("the sandbox image changed", "image", sandbox.Reference)
	}
}
