package signing

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

type stalledKeychain struct{ until <-chan struct{} }

func (k stalledKeychain) Resolve(authn.Resource) (authn.Authenticator, error) {
	<-k.until
	return nil, context.Canceled
}

// lateTimer is a context whose deadline passes without ending it, as happens for a moment on a busy machine.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestATimeOutAtAnyStepMeansUnreachable(t *testing.T) {
	s := newSite(t, signingtest.Options{Referrers: true})
	s.pushSigned()
	s.options.Timeout = 100 * time.Millisecond
	for _, step := range []string{"/v2/", "/manifests/v1", ".sig", ".att", "/referrers/", "/blobs/"} {
		s.on(step, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		s.refuses(s.app(), Unreachable, "try again later")

		late := lateTimer{t.Context(), time.Now().Add(s.options.Timeout)}
		_, err := s.verifier.verifyAndCache(late, s.verifier.snapshot.Load(), s.app())
		wantRefusal(t, err, Unreachable, "try again later")
	}
	s.registry.Intercept(nil)
	s.verifier, s.options.Keychain = nil, stalledKeychain{t.Context().Done()}
	s.refuses(s.app(), Unreachable, "try again later")
}

func TestAnEmptyTrustFileOrSettingIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "trust/revoked.yaml: the file is empty",
		"# gone\n---\n":       "trust/revoked.yaml: the file is empty",
		"revoked:\n":          "trust/revoked.yaml: line 1: revoked has no value",
		"{}\n---\nthreshold:": "line 3: threshold has no value",
		"revoked:\n- ~\n":     "line 2: revoked has no value",
	} {
		s := newSite(t, signingtest.Options{})
		s.write("trust/revoked.yaml", text)
		if _, err := NewVerifier(s.options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}
