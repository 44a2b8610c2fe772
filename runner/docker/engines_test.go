package docker_test

// These tests are about engines that differ from one another. Each passes on all of them.

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/docker/docker/api/types/image"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

// relayed returns a rig whose engine has from replaced in its answers to one call.
func relayed(t *testing.T, name, from, to string) *rig {
	relay := newRelay(t, func(call string, reply *http.Response) {
		if call == name {
			replaceIn(reply, from, to)
		}
	})
	return newRig(t, docker.Options{Host: relay.host, PlainNetworkNone: true})
}

func TestPodmanIsRefusedByName(t *testing.T) {
	r := relayed(t, "version", `"Name":"Engine"`, `"Name":"Podman Engine"`)
	_, err := r.Start(t.Context(), enginetest.Launch(t, plain))
	wantError(t, err, runner.ErrUnenforced, "it is Podman")
	r.wantNoContainers()
	facts, found := r.Diagnose(t.Context(), plain)
	if facts.Tiers != nil || len(found) != 1 || !strings.Contains(found[0].Detail, "it is Podman") || !strings.Contains(found[0].Fix, "--backend oci") {
		t.Errorf("got %+v", found)
	}
}

// A guest that is no program fails the first exec, as the snap's AppArmor profile does.
func TestTheSnapIsNamed(t *testing.T) {
	r, bare := relayed(t, "info", `"DockerRootDir":"`, `"DockerRootDir":"/var/snap/docker/common`), bareImage(t, v1.Config{})
	bare.GuestFrom = nil
	_, err := r.Start(t.Context(), launchOf(t, plain, bare))
	wantError(t, err, runner.ErrDead, "Docker's snap")
	if _, found := r.Diagnose(t.Context(), plain); len(found) != 2 || found[1].Check != "engine.snap" || !found[1].Warning {
		t.Errorf("got %+v", found)
	}
	if _, err := newRig(t, docker.Options{}).Start(t.Context(), launchOf(t, plain, bare)); err == nil || strings.Contains(err.Error(), "Docker's snap") {
		t.Errorf("without the snap: %v", err)
	}
}

// [TestTheEngineAppliesTheRequestedSettings] looks for the filter itself, on an engine that is really unconfined.
func TestTheBuiltInFilterIsAskedForOnlyIfTheDefaultIsNone(t *testing.T) {
	for profile, want := range map[string]bool{"unconfined": true, "/etc/docker/strict.json": false} {
		var r *rig
		var options []string
		relay := newRelay(t, func(call string, reply *http.Response) {
			switch call {
			case "info":
				replaceIn(reply, `"name=seccomp,`, `"name=seccomp,profile=`+profile+`","name=other,`)
			case "create":
				if strings.HasSuffix(reply.Request.URL.Path, "/volumes/create") {
					return
				}
				options = must(r.api.ContainerInspect(t.Context(), r.containers()[0].ID)).HostConfig.SecurityOpt
				replaceIn(reply, `"Warnings":[]`, `"Warnings":["far enough"]`) // Docker 20.10 has no such profile
			}
		})
		r = newRig(t, docker.Options{Host: relay.host, PlainNetworkNone: true})
		_, err := r.Start(t.Context(), enginetest.Launch(t, plain))
		wantError(t, err, runner.ErrUnenforced, "far enough")
		if slices.Contains(options, "seccomp=builtin") != want {
			t.Errorf("with the profile %s, the options are %q", profile, options)
		}
	}
}

// withoutLines drops the lines of a stream that hold some text.
func withoutLines(stream io.ReadCloser, text string) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		defer stream.Close()
		defer w.Close()
		for lines := bufio.NewScanner(stream); lines.Scan(); {
			if !strings.Contains(lines.Text(), text) {
				_, _ = io.WriteString(w, lines.Text()+"\n")
			}
		}
	}()
	return r
}

// The engine loses an oom event only by chance. A kill whose own event is dropped leaves the same events behind.
func TestAnOOMKillThatTheEngineMissesIsInferred(t *testing.T) {
	for _, c := range []struct {
		cgroup, dropped string
		want            runner.Status
	}{
		{"1", "kill", runner.StatusOutOfMemory}, {"1", "oom", runner.StatusFailed},
		{"2", "kill", runner.StatusOutOfMemory}, {"2", "oom", runner.StatusFailed},
	} {
		relay := newRelay(t, func(call string, reply *http.Response) {
			switch call {
			case "info":
				replaceIn(reply, `"CgroupVersion":`, `"CgroupVersion":"`+c.cgroup+`","Real":`)
			case "events":
				reply.Body = withoutLines(reply.Body, `"Action":"`+c.dropped+`"`)
			}
		})
		r := newRig(t, docker.Options{Host: relay.host})
		sandbox := enginetest.StartOn(t, r, enginetest.Launch(t, plain))
		id := r.containers()[0].ID
		got := must(sandbox.Run(t.Context(), enginetest.Command("/bin/sleep", "60"), runner.IO{
			Env: map[string]string{"PATH": ""}, Started: func() { _ = r.api.ContainerKill(t.Context(), id, "KILL") }}))
		if got.Status != c.want || strings.Contains(got.Detail, "most likely") != (c.want == runner.StatusOutOfMemory) {
			t.Errorf("on cgroup v%s, without the %s event: %+v", c.cgroup, c.dropped, got)
		}
	}
}

func TestADamagedImageLeftInTheEngineIsLoadedAgain(t *testing.T) {
	good, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{})
	damaged := bytes.Replace(must(io.ReadAll(must(good.Open(t.Context())))), []byte("Go build"), []byte("No build"), 1)
	reply := must(r.api.ImageLoad(t.Context(), bytes.NewReader(damaged)))
	must(io.Copy(io.Discard, reply.Body))
	reply.Body.Close()
	wantLook(t, enginetest.StartOn(t, r, launchOf(t, plain, good)))
}

// containerd's store exports each layer as it came, and a layer that was built on it with compression.
func TestAnImageBuiltOnPlainLayersIsExportedWhole(t *testing.T) {
	base, r := bareImage(t, v1.Config{}), newRig(t, docker.Options{})
	if err := r.Provide(t.Context(), base); err != nil {
		t.Fatal(err)
	}
	id, _, err := r.Lookup(t.Context(), base.Config)
	if err != nil {
		id = base.Manifest
	}
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	if err := errors.Join(archive.AddFS(fstest.MapFS{"Dockerfile": {Data: []byte("ARG BASE\nFROM ${BASE}\nCOPY Dockerfile /\n")}}), archive.Close()); err != nil {
		t.Fatal(err)
	}
	built := must(r.Build(t.Context(), &files, id, nil))
	defer func() {
		must(r.api.ImageRemove(t.Context(), "sallyport.local/base:"+strings.TrimPrefix(id, "sha256:"), image.RemoveOptions{}))
	}()
	for ref, layers := range map[string]int{id: 1, built: 2} {
		exported, cleanup, err := r.Export(t.Context(), ref)
		if err != nil {
			t.Fatal(err)
		}
		if err := validate.Image(exported); err != nil || len(must(exported.Layers())) != layers {
			t.Errorf("the image of %d layers: %v", layers, err)
		}
		cleanup()
	}
}
