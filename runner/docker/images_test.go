package docker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/docker/docker/api/types/image"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestABareImageRunsAndNoneOfItsSettingsApply(t *testing.T) {
	bare := bareImage(t, v1.Config{
		User: "0", Entrypoint: []string{"/none"}, Cmd: []string{"more"}, WorkingDir: "/look/x", StopSignal: "SIGCONT",
		Env:          []string{"GODEBUG=inittrace=1", "GOMEMLIMIT=nonsense that stops any Go program"},
		Healthcheck:  &v1.HealthConfig{Test: []string{"CMD", "/look"}},
		ExposedPorts: map[string]struct{}{"80/tcp": {}},
		Volumes:      map[string]struct{}{"/data/": {}, "/tmp": {}, "/.sallyport": {}},
		Labels:       map[string]string{"dev.sallyport.gateway": "another", "dev.sallyport.deadline": "2999-01-01T00:00:00Z"},
	})
	for _, tier := range enginetest.Tiers() {
		r := newRig(t, docker.Options{})
		launch := launchOf(t, tier, bare)
		launch.Container.ReadOnly = false // the guest's folder is read-only even so
		sandbox := enginetest.StartOn(t, r, launch)
		wantLook(t, sandbox)
		got := must(r.api.ContainerInspect(t.Context(), r.containers()[0].ID))
		if got.State.Health != nil || got.Config.StopSignal != "SIGKILL" || len(got.Config.Cmd) > 0 || len(got.NetworkSettings.Ports["80/tcp"]) > 0 {
			t.Errorf("the engine has %+v", got.Config)
		}
		for _, m := range got.Mounts {
			if m.RW {
				t.Errorf("a writable mount: %+v", m)
			}
		}
	}
}

func TestConcurrentFirstUsesLoadOnceAndFillEachVolumeOnce(t *testing.T) {
	bare, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{PlainNetworkNone: true})
	var opened atomic.Int32
	open := bare.Open
	bare.Open = func(ctx context.Context) (io.ReadCloser, error) {
		opened.Add(1)
		return open(ctx)
	}
	launch := launchOf(t, plain, bare)
	sandboxes, failures := make([]runner.Sandbox, 4), make([]error, 4)
	var starts sync.WaitGroup
	for i := range sandboxes {
		starts.Go(func() { sandboxes[i], failures[i] = r.Start(t.Context(), launch) })
	}
	starts.Wait()
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
	for _, sandbox := range sandboxes {
		wantLook(t, sandbox)
		sandbox.Close()
	}
	if opened.Load() != 1 || len(r.volumes()) != 2 { // the guest, and the system files
		t.Errorf("opened %d times, with %d volumes", opened.Load(), len(r.volumes()))
	}
}

func TestLeftoverVolumesAreNeverUsed(t *testing.T) {
	bare, earlier := bareImage(t, v1.Config{}), newRig(t, docker.Options{})
	if err := earlier.Provide(t.Context(), bare); err != nil {
		t.Fatal(err)
	}
	leftover := earlier.volumes()[0].Name
	r := newRig(t, docker.Options{Gateway: earlier.gateway})
	wantLook(t, enginetest.StartOn(t, r, launchOf(t, plain, bare)))
	for _, m := range r.containers()[0].Mounts {
		if m.Name == leftover {
			t.Errorf("%s is mounted", leftover)
		}
	}
	must(r.RemoveOthers(t.Context()))
	if _, err := r.api.VolumeInspect(t.Context(), leftover); err == nil {
		t.Errorf("%s was not removed", leftover)
	}
}

func TestAStartSurvivesSomeoneElsesPrune(t *testing.T) {
	for _, noShortcut := range []bool{false, true} {
		bare, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{PlainNetworkNone: noShortcut})
		launch := launchOf(t, plain, bare)
		enginetest.StartOn(t, r, launch).Close()
		must(newRig(t, docker.Options{Gateway: r.gateway}).Prune(t.Context(), func(string) bool { return false }))
		if r.has(bare) || len(r.volumes()) > 0 {
			t.Fatal("the image or a volume is still there")
		}
		wantLook(t, enginetest.StartOn(t, r, launch))
	}
}

func TestLoadingMovesNoTag(t *testing.T) {
	r, mine := newRig(t, docker.Options{}), enginetest.Image(t).Config
	tag := "example.test/mine:" + rand.Text()
	if err := r.api.ImageTag(t.Context(), mine, tag); err != nil {
		t.Fatal(err)
	}
	defer func() { must(r.api.ImageRemove(t.Context(), tag, image.RemoveOptions{})) }()
	bare := bareImage(t, v1.Config{}, tag)
	if err := r.Provide(t.Context(), bare); err != nil || !r.has(bare) {
		t.Fatalf("not loaded: %v", err)
	}
	if id, _, err := r.Lookup(t.Context(), tag); id != mine {
		t.Errorf("the tag names %s, %v", id, err)
	}
}

func TestABadArchiveStartsNothing(t *testing.T) {
	good, other := bareImage(t, v1.Config{}), bareImage(t, v1.Config{})
	content := string(must(io.ReadAll(must(good.Open(t.Context())))))
	cut := errors.New("the registry hung up")
	from := func(r io.Reader) func(context.Context) (io.ReadCloser, error) {
		return func(context.Context) (io.ReadCloser, error) { return io.NopCloser(r), nil }
	}
	r := newRig(t, docker.Options{})
	for _, c := range []struct {
		open func(context.Context) (io.ReadCloser, error)
		kind error
		want string
	}{
		{nil, nil, "there is no archive"},
		{other.Open, runner.ErrUnenforced, "an image other than the verified"},
		{from(io.MultiReader(strings.NewReader(content[:len(content)/2]), iotest.ErrReader(cut))), cut, "reading the image"},
		// The engine finds this one, and says so after its status line.
		{from(strings.NewReader(strings.Replace(content, "Go build", "No build", 1))), nil, "loading the image"},
	} {
		bad := good
		bad.Open = c.open
		_, err := r.Start(t.Context(), launchOf(t, plain, bad))
		wantError(t, err, c.kind, c.want)
		if errors.Is(err, runner.ErrUnavailable) {
			t.Errorf("the engine is blamed: %v", err)
		}
		r.wantNoContainers()
	}
	wantLook(t, enginetest.StartOn(t, r, launchOf(t, plain, good)))
}

func TestAnImageWithoutItsGuestFailsCleanly(t *testing.T) {
	bare, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{})
	bare.GuestFrom = nil
	_, err := r.Start(t.Context(), launchOf(t, plain, bare))
	wantError(t, err, nil, "/.sallyport/guest")
	r.wantNoContainers()
}

// In containerd's store the manifest digest is the ID, and the config digest is none.
func TestEitherDigestMayBeTheID(t *testing.T) {
	id, unknown := enginetest.Image(t).Config, "sha256:"+strings.Repeat("0", 64)
	r := newRig(t, docker.Options{})
	enginetest.StartOn(t, r, launchOf(t, plain, runner.Image{Manifest: id, Config: unknown}))
	if got := r.containers()[0].Image; got != id {
		t.Errorf("created from %s", got)
	}
	relay := newRelay(t, func(call string, reply *http.Response) {
		if call == "json" {
			replaceIn(reply, `"Id":"`+id, `"Id":"`+unknown)
		}
	})
	err := newRig(t, docker.Options{Host: relay.host}).Provide(t.Context(), enginetest.Image(t))
	wantError(t, err, nil, "the engine lacks the image")
}

func TestPrune(t *testing.T) {
	r, neighbour := newRig(t, docker.Options{}), newRig(t, docker.Options{})
	images := map[string]runner.Image{}
	for _, name := range []string{"unused", "kept", "running", "named", "neighbour's"} {
		images[name] = bareImage(t, v1.Config{})
		owner := r
		if name == "neighbour's" {
			owner = neighbour
		}
		if err := owner.Provide(t.Context(), images[name]); err != nil {
			t.Fatal(err)
		}
	}
	tag := "example.test/mine:" + rand.Text()
	if r.api.ImageTag(t.Context(), images["named"].Config, tag) != nil && r.api.ImageTag(t.Context(), images["named"].Manifest, tag) != nil {
		t.Fatal("the image cannot be tagged")
	}
	defer func() { must(r.api.ImageRemove(t.Context(), tag, image.RemoveOptions{})) }()
	sandbox := enginetest.StartOn(t, r, launchOf(t, plain, images["running"]))
	keep := func(digest string) bool { return digest == images["kept"].Manifest }

	if removed := must(r.Prune(t.Context(), keep)); len(removed) != 2 {
		t.Errorf("removed %q", removed)
	}
	for name, img := range images {
		if r.has(img) != (name != "unused") {
			t.Errorf("the %s image: present is %v", name, r.has(img))
		}
	}
	wantLook(t, sandbox)
	sandbox.Close()
	volume := r.volumes()[0].Name
	if removed := must(r.Prune(t.Context(), keep)); !slices.Contains(removed, volume) || len(r.volumes()) > 0 || r.has(images["running"]) {
		t.Errorf("after the run, removed %q", removed)
	}
	if len(neighbour.volumes()) != 1 {
		t.Error("the neighbour's volume is gone")
	}
}

func TestExportKeepsTheConfig(t *testing.T) {
	bare, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{})
	enginetest.StartOn(t, r, launchOf(t, plain, bare))
	exported, cleanup, err := r.Export(t.Context(), r.containers()[0].ImageID)
	if err != nil {
		t.Fatal(err)
	}
	defer cleanup()
	if got := must(exported.ConfigName()).String(); got != bare.Config {
		t.Errorf("got %s, want %s", got, bare.Config)
	}
	_, _, err = r.Export(t.Context(), "example.test/absent")
	wantError(t, err, fs.ErrNotExist, `no image "example.test/absent"`)
}
