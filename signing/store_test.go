package signing

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

const sandbox = LocalRepository + ":0123"

// withStore gives the site a key and a store, as init does.
func (s *site) withStore() *site {
	noError(s.t, GenerateKey(s.path("keys/image.key"), s.path("keys/image.pub")))
	s.write("trust/local.yaml", string(LocalTrust("keys/image.pub")))
	return s
}

func (s *site) store() *Store { return OpenStore(s.path("images")) }

// sign puts a new image into the store.
func (s *site) sign(ref string) Entry {
	s.t.Helper()
	_, err := s.store().Sign(s.t.Context(), ref, newImage(s.t), s.path("keys/image.key"))
	noError(s.t, err)
	return must(s.store().List())[0]
}

func replaceIn(path, from, to string) error {
	return os.WriteFile(path, []byte(strings.ReplaceAll(string(must(os.ReadFile(path))), from, to)), 0o600)
}

func TestGenerateKeyNeverReplacesAKey(t *testing.T) {
	t.Parallel()
	private, public := filepath.Join(t.TempDir(), "keys", "k.key"), filepath.Join(t.TempDir(), "k.pub")
	noError(t, GenerateKey(private, public))
	want := string(must(os.ReadFile(public)))
	if mode := must(os.Stat(private)).Mode(); mode != 0o600 {
		t.Errorf("the private key has mode %v", mode)
	}
	noError(t, GenerateKey(private, public))
	noError(t, os.Remove(public))
	noError(t, GenerateKey(private, public))
	noError(t, os.Remove(private))
	wantError(t, GenerateKey(private, public), "restore that file")
	if string(must(os.ReadFile(public))) != want {
		t.Error("the public key changed")
	}
}

func TestTheStoreComesFirstAndHasItsOwnTrust(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	s.open()
	for _, name := range []string{sandbox, "tool", s.app()} {
		entry := s.sign(name)
		for _, ref := range []string{entry.Config, entry.Manifest, name, name + "@" + entry.Manifest} {
			image := s.passes(ref)
			if _, err := unpack(t, image); err != nil || !image.Local || image.Manifest != entry.Manifest || image.Config != entry.Config {
				t.Errorf("%s gave %+v, %v", ref, image, err)
			}
		}
	}
	s.refuses("tool:other", NotTrusted, "not covered")

	s.write("trust/local.yaml", "local: true\nkeys: [keys/image.pub]\nrepositories: ["+LocalRepository+"]")
	s.passes(sandbox)
	s.trust("keys: [keys/image.pub]")
	s.refuses(s.app(), NotTrusted, "local: true")
	s.write("trust/local.yaml", string(LocalTrust("keys/team.pub")))
	s.refuses(sandbox, NotSigned, "is not from "+s.key.Fingerprint())
	if asked := s.registry.Requests(); len(asked) > 0 {
		t.Errorf("the registry was asked %v", asked)
	}
}

func TestEditingTheStoreCannotChangeWhatRuns(t *testing.T) {
	t.Parallel()
	original := newSite(t, signingtest.Options{}).withStore()
	original.sign(sandbox)
	original.sign(LocalRepository + ":other")
	index := func(e Entry) string { return filepath.Join(e.Path, "index.json") }
	blob := func(e Entry, digest string) string {
		return filepath.Join(e.Path, "blobs", "sha256", digest[len("sha256:"):])
	}
	for name, test := range map[string]struct {
		edit  func(ours, other Entry) error
		kind  Kind
		words string
	}{
		"tag moved to another signed image": {func(_, other Entry) error { return replaceIn(index(other), other.Reference, sandbox) }, NotSigned, "was not made for the name"},
		"signature kept for other bytes": {func(ours, other Entry) error {
			return errors.Join(os.Rename(blob(other, other.Manifest), blob(ours, other.Manifest)), replaceIn(index(ours), ours.Manifest, other.Manifest))
		}, NotSigned, "digest in claim"},
		"manifest swapped": {func(ours, other Entry) error {
			return os.Rename(blob(other, other.Manifest), blob(ours, ours.Manifest))
		}, Invalid, "does not match"},
		"configuration edited": {func(ours, _ Entry) error { return replaceIn(blob(ours, ours.Config), "random", "RANDOM") }, Invalid, "does not match"},
		"signatures unlisted":  {func(ours, _ Entry) error { return replaceIn(index(ours), "/sigs", "/none") }, NotSigned, "was not made for the name"},
		"index broken":         {func(_, other Entry) error { return os.Truncate(index(other), 9) }, Invalid, "remove it and sign the image again"},
		"later format":         {func(ours, _ Entry) error { return replaceIn(index(ours), `version":"1"`, `version":"2"`) }, Invalid, `its format is "2"`},
	} {
		t.Run(name, func(t *testing.T) {
			s := &site{t: t, dir: t.TempDir()}
			s.options = Options{StateDir: s.dir, Dial: original.dial}
			noError(t, os.CopyFS(s.dir, os.DirFS(original.dir)))
			entries := must(s.store().List())
			noError(t, test.edit(entries[1], entries[0]))
			s.refuses(sandbox, test.kind, test.words)
		})
	}

	entries, image := must(original.store().List()), original.passes(sandbox)
	noError(t, os.WriteFile(blob(entries[1], image.parts.Layers[0].Digest.String()), make([]byte, image.parts.Layers[0].Size), 0o600))
	_, err := unpack(t, image)
	wantRefusal(t, err, Invalid, "does not match its digest")

	noError(t, replaceIn(index(entries[0]), entries[0].Config, digestOf(nil).String()))
	original.refuses(digestOf(nil).String(), Invalid, "another image's digest")
}

func TestSigningAgainMovesTheTagAndPruneNeverMovesItBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	older := s.sign("tool:1")
	pinned := s.passes("tool:1").Pinned()
	newer := s.sign("tool:1")
	if s.passes("tool:1").Manifest != newer.Manifest || s.passes(pinned).Manifest != older.Manifest {
		t.Error("the tag did not move, or the pinned reference did")
	}
	if removed := must(s.store().Prune(s.now, func(e Entry) bool { return e.Replaced })); len(removed) != 0 {
		t.Errorf("removed %v, which gives the tag back to the older image", removed)
	}

	s.write("images/"+draftPrefix+"1/blob", "")
	for _, test := range []struct {
		now            time.Time
		removed, stays int
	}{{s.now, 1, 2}, {s.now.Add(2 * draftTTL), 0, 1}} {
		removed := must(s.store().Prune(test.now, func(e Entry) bool { return !e.Replaced }))
		if left := must(os.ReadDir(s.path("images"))); len(removed) != test.removed || len(left) != test.stays {
			t.Errorf("removed %v and left %v", removed, left)
		}
	}
	s.passes("tool:1")
	s.refuses(pinned, NotTrusted, "")
}

func TestAFailedSigningLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	key, img := s.path("keys/image.key"), newImage(t)
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := s.store().Sign(stopped, sandbox, img, key); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if _, err := s.store().Sign(t.Context(), sandbox, img, key+"x"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	_, err := s.store().Sign(t.Context(), sandbox, img, s.path("keys/image.pub"))
	wantError(t, err, "cannot be opened as a cosign private key")
	_, err = s.store().Sign(t.Context(), "tool@"+digestOf(nil).String(), img, key)
	wantRefusal(t, err, BadReference, "must have a tag")
	if left := must(os.ReadDir(s.path("images"))); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestTheStoreIsReadableWhileOthersSignAndPrune(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	s.sign(sandbox)
	var signers sync.WaitGroup
	for range 3 {
		signers.Go(func() {
			_, signErr := s.store().Sign(t.Context(), "tool", newImage(t), s.path("keys/image.key"))
			_, pruneErr := s.store().Prune(s.now, func(e Entry) bool { return !e.Replaced })
			if err := errors.Join(signErr, pruneErr); err != nil {
				t.Error(err)
			}
		})
	}
	finished, finish := context.WithCancel(t.Context())
	go func() { signers.Wait(); finish() }()
	defer signers.Wait()
	for finished.Err() == nil {
		s.verifier = nil
		s.passes(sandbox)
	}
	s.passes("tool")
}

func TestPushSignsBeforeItMovesTheTag(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	s.trust("keys: [keys/team.pub, keys/image.pub]")
	key, before, img := s.path("keys/image.key"), s.pushSigned(), newImage(t)

	s.on(".sig", status(http.StatusForbidden))
	_, err := s.open().Push(t.Context(), s.app(), img, key)
	wantRefusal(t, err, Unauthorized, "docker login")
	s.registry.Intercept(nil)
	if s.passes(s.app()).Manifest != before {
		t.Error("the tag moved to unsigned bytes")
	}

	pinned := must(s.verifier.Push(t.Context(), s.app(), img, key))
	if s.advance(tagTTL); s.passes(s.app()).Pinned() != pinned || !strings.HasSuffix(pinned, must(img.Digest()).String()) {
		t.Errorf("the tag does not name %s", pinned)
	}
}

func TestPushAddsASignatureOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, signingtest.Options{}).withStore()
	s.trust("keys: [keys/team.pub, keys/image.pub]", "threshold: 2")
	key, pinned := s.path("keys/image.key"), s.registry.Host+"/team/app@"+s.pushSigned()
	for range 2 {
		if got := must(s.open().Push(t.Context(), pinned, nil, key)); got != pinned || s.count("PUT /v2/team/app/manifests/") != 2 {
			t.Errorf("signed %s after %v", got, s.registry.Requests())
		}
	}
	s.passes(s.app())

	_, err := s.verifier.Push(t.Context(), s.app(), nil, key)
	wantRefusal(t, err, BadReference, "or a digest")
	_, err = s.verifier.Push(t.Context(), s.registry.Host+"/other/app:v1", newImage(t), key)
	wantRefusal(t, err, NotTrusted, "not covered")
}
