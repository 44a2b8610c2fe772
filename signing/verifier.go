package signing

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"golang.org/x/sync/singleflight"
)

// Options configure a [Verifier]. Only StateDir is required.
type Options struct {
	// StateDir holds the folders trust and images.
	StateDir string
	// Platform is called for each verification, since an engine may first answer after the gateway has started.
	Platform func() Platform
	// Timeout bounds one verification, and how long a registry may send nothing during a pull. The default is 30 s.
	Timeout time.Duration
	// Keychain gives registry credentials. The default reads Docker's configuration and runs its helpers.
	Keychain authn.Keychain
	// Dial, if set, makes every connection, and the environment's proxy is not used.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	Now  func() time.Time
}

// Verifier verifies images against a trust folder. It is safe for concurrent use.
type Verifier struct {
	options Options
	store   *Store

	reloading sync.Mutex
	snapshot  atomic.Pointer[snapshot]
	// recent maps a digest to a reference. It is only a hint of where to look, so it outlives a snapshot.
	recent *cache[string]
	// lookups maps the host of each registry that was contacted to a semaphore, which limits its concurrent verifications.
	lookups sync.Map
	history registryHistory
}

// snapshot is one state of the trust folder and the store, with all that was verified under it.
type snapshot struct {
	trust    *trust
	layouts  []string
	verified *cache[*Image]
	flights  singleflight.Group
}

// NewVerifier loads the trust folder, and fails if it is missing or broken.
func NewVerifier(o Options) (*Verifier, error) {
	if o.Platform == nil {
		o.Platform = func() Platform { return Platform{} }
	}
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	o.Keychain = cmp.Or[authn.Keychain](o.Keychain, authn.DefaultKeychain)
	if o.Now == nil {
		o.Now = time.Now
	}
	v := &Verifier{options: o, store: OpenStore(filepath.Join(o.StateDir, "images")), recent: newCache[string]()}
	v.history = registryHistory{manifests: newCache[[]byte](), backoffs: newCache[backoff]()}
	first := &snapshot{trust: loadTrust(o.StateDir), verified: newCache[*Image]()}
	if first.trust.err != nil {
		return nil, first.trust.err
	}
	first.layouts, _ = v.store.names() // verification reports a store that cannot be read
	v.snapshot.Store(first)
	return v, nil
}

// Reload applies changes to the trust folder, the files that it names and the store.
// changed is true for the one call that sees [Verifier.Digest] change. While the
// folder is broken every call returns the error, and no image verifies.
func (v *Verifier) Reload() (changed bool, err error) {
	old := v.snapshot.Load()
	if layouts, _ := v.store.names(); old.trust.unchanged() && slices.Equal(layouts, old.layouts) {
		return false, old.trust.err
	}
	v.reloading.Lock()
	defer v.reloading.Unlock()
	old = v.snapshot.Load()
	fresh := &snapshot{trust: old.trust, verified: newCache[*Image]()}
	fresh.layouts, _ = v.store.names()
	if !old.trust.unchanged() {
		fresh.trust = loadTrust(v.options.StateDir)
	} else if slices.Equal(fresh.layouts, old.layouts) {
		return false, old.trust.err
	}
	v.snapshot.Store(fresh)
	return fresh.trust.digest != old.trust.digest, fresh.trust.err
}

// Digest identifies the current trust configuration. It is the SHA-256 of [Verifier.Summary].
func (v *Verifier) Digest() string { return v.snapshot.Load().trust.digest }

// Summary describes the current trust configuration, in JSON with no host path.
func (v *Verifier) Summary() []byte { return slices.Clone(v.snapshot.Load().trust.summary) }

// Verify returns the image that ref names if the current trust configuration accepts it, and
// otherwise an [*Error]. ref has a tag or a digest, or is the bare digest of the
// manifest or configuration of an image in the store or verified recently.
//
// A success is cached, for a minute by tag and ten minutes by digest; a refusal is not.
// One with an [Image.Outage] is cached for a minute, and does not replace a fresh result for its digest.
// Concurrent calls for one reference share one verification.
func (v *Verifier) Verify(ctx context.Context, ref string) (*Image, error) {
	for {
		current := v.snapshot.Load()
		if image, ok := current.verified.get(ref, v.options.Now()); ok {
			return image, nil
		}
		flight := current.flights.DoChan(ref, func() (any, error) {
			// The work is shared, so the first caller's cancellation must not end it.
			shared, cancel := context.WithTimeout(context.WithoutCancel(ctx), v.options.Timeout)
			defer cancel()
			return v.verifyAndCache(shared, current, ref)
		})
		select {
		case <-ctx.Done():
			return nil, refuse(Unreachable, ctx.Err(), "was not verified before the request ended; try again")
		case result := <-flight:
			if v.snapshot.Load() != current {
				continue // trust changed during the verification, so its result is stale
			}
			if result.Err != nil {
				return nil, result.Err
			}
			return result.Val.(*Image), nil
		}
	}
}

// verifyAndCache needs a context with a deadline.
func (v *Verifier) verifyAndCache(ctx context.Context, current *snapshot, ref string) (*Image, error) {
	began := v.options.Now()
	if image, ok := current.verified.get(ref, began); ok {
		return image, nil
	}
	image, err := v.resolve(ctx, current.trust, ref)
	// Whichever step the time-out interrupted, it says nothing about the image. The clock decides,
	// because a request's idle timer can fire before the context's own.
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		const late = "could not be verified in time; try again later"
		if err == nil {
			err = withImage(refuse(Unreachable, context.DeadlineExceeded, late), image.Repository, image.Manifest)
		} else if failure, ok := errors.AsType[*Error](err); ok && failure.Kind != Unreachable {
			err = withImage(refuse(Unreachable, err, late), failure.Repository, failure.Manifest)
		}
	}
	if err != nil {
		return nil, err
	}
	// Each sandbox keeps its Image, so identical predicates are shared to save memory.
	earlier, fresh := current.verified.get(image.Pinned(), began)
	if earlier != nil && reflect.DeepEqual(earlier.Attestations, image.Attestations) {
		image.Attestations = earlier.Attestations
	}
	current.verified.put(ref, image, image.predicateBytes(), began.Add(tagTTL))
	if image.Outage() == nil {
		current.verified.put(image.Pinned(), image, image.predicateBytes(), began.Add(digestTTL))
	} else if !fresh {
		current.verified.put(image.Pinned(), image, image.predicateBytes(), began.Add(tagTTL))
	}
	for _, digest := range []string{image.Manifest, image.Config, cmp.Or(image.Index, image.Manifest)} {
		v.recent.put(digest, image.Pinned(), 0, began.Add(recentTTL))
	}
	return image, nil
}

// VerifiedRecently reports whether an index, manifest or configuration with this
// digest was verified in the last day. It tells what is in use, not what is trusted now.
func (v *Verifier) VerifiedRecently(digest string) bool {
	_, ok := v.recent.get(digest, v.options.Now())
	return ok
}
