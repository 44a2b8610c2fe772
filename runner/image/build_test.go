package image_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %q", err, text)
	}
}

// offline is a real engine that must not reach a registry.
type offline struct {
	image.Engine
	pulled []string
}

func (o *offline) Pull(_ context.Context, ref string) error {
	o.pulled = append(o.pulled, ref)
	return errors.New("no registry")
}

func TestBuildUsesTheKeptDigestAndCarriesItsHashes(t *testing.T) {
	engine := &offline{Engine: enginetest.Open(t, docker.Options{})}
	base, err := image.ResolveBase(t.Context(), engine, " "+os.Getenv("BASE")+"\r\n")
	if err != nil {
		t.Fatal(err)
	}
	base.Ref = "example.test/moved-or-gone"
	guest, err := image.FindGuest(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(guest)
	if err != nil {
		t.Fatal(err)
	}
	// Bytes after its end make the guest this test's own. Its mode must not matter.
	guest = filepath.Join(t.TempDir(), "guest")
	if err := os.WriteFile(guest, append(content, rand.Text()...), 0o600); err != nil {
		t.Fatal(err)
	}
	built, cleanup, err := image.Build(t.Context(), engine, guest, base)
	if err != nil {
		t.Fatal(err)
	}
	defer cleanup()
	want, err := image.Hash(guest, base)
	if err != nil {
		t.Fatal(err)
	}
	config, err := built.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	labels := config.Config.Labels
	if got := (image.Hashes{Dockerfile: labels[image.DockerfileLabel], Guest: labels[image.GuestLabel], Base: labels[image.BaseLabel], Tag: want.Tag}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if len(engine.pulled) > 0 {
		t.Errorf("pulled %q", engine.pulled)
	}

	sandbox := enginetest.Start(t, runner.IsolationContainer, func(l *runner.Launch) { l.Image = enginetest.Archived(t, built) })
	got := enginetest.Output(t, sandbox, enginetest.Command("python", "-c",
		`import hashlib, json, os; print(os.path.exists(json.__cached__), "sha256:" + hashlib.sha256(open("/.sallyport/guest", "rb").read()).hexdigest())`))
	if got != "True "+want.Guest {
		t.Errorf("inside: %s", got)
	}
}

func TestOnlyAMissingBaseIsPulled(t *testing.T) {
	engine := &offline{Engine: enginetest.Open(t, docker.Options{})}
	_, err := image.ResolveBase(t.Context(), engine, "example.test/absent:1")
	wantError(t, err, "no registry; check the name")
	gone := "sha256:" + strings.Repeat("0", 64)
	_, err = image.ResolveBase(t.Context(), engine, gone)
	wantError(t, err, "the engine has no image")
	_, _, err = image.Build(t.Context(), engine, os.Args[0], image.Base{Ref: os.Getenv("BASE"), Digest: gone})
	wantError(t, err, "the engine no longer has "+gone)
	_, _, err = image.Build(t.Context(), engine, os.Args[0], image.Base{Digest: os.Getenv("BASE")})
	wantError(t, err, "resolve the base again")
	if len(engine.pulled) != 1 {
		t.Errorf("pulled %q", engine.pulled)
	}
}

func TestAGuestThatCouldNotRunIsRefused(t *testing.T) {
	engine := enginetest.Open(t, docker.Options{})
	base, err := image.ResolveBase(t.Context(), engine, os.Getenv("BASE"))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"image.go":  "is not a Linux program",
		"/bin/sh":   "CGO_ENABLED=0 GOOS=linux",
		"not-there": "reading the guest",
	} {
		_, _, err := image.Build(t.Context(), engine, path, base)
		wantError(t, err, want)
	}
}

func TestFindGuestHeedsItsVariable(t *testing.T) {
	t.Setenv("SALLYPORT_GUEST", "image.go")
	if got, err := image.FindGuest(t.Context()); got != "image.go" {
		t.Errorf("got %q, %v", got, err)
	}
	t.Setenv("SALLYPORT_GUEST", t.TempDir())
	_, err := image.FindGuest(t.Context())
	wantError(t, err, "which is not a file")
}
