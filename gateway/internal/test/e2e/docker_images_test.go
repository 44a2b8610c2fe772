package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

func TestDockerPullGoesThroughImageTrust(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	registry, key := signingtest.NewRegistry(t, signingtest.Options{}), signingtest.NewKey()
	repository := registry.Host + "/team/app"
	config := v1.Config{Entrypoint: []string{"cat"}, Cmd: []string{"note"}, WorkingDir: "/workspace"}
	digest := registry.Push("team/app:v1", dockerBusybox(t, config, map[string]string{"workspace/note": "signed\n"}))
	registry.Attach("team/app", digest, key.Signature(digest))
	registry.Push("team/app:unsigned", dockerBusybox(t, v1.Config{}, nil))

	d.fails(t, []string{"pull", repository + ":v1"}, "image.verified")
	if requests := registry.Requests(); len(requests) > 0 {
		t.Errorf("a registry that no trust file names was asked %v", requests)
	}
	gt.WriteFile(t, d.Dir+"/keys/team.pub", string(key.PublicKey()))
	gt.WriteFile(t, d.Dir+"/trust/team.yaml", "repositories: [\""+repository+"\"]\nkeys: [keys/team.pub]\n")
	d.fails(t, []string{"pull", repository + ":unsigned"}, "image.verified", "no signature")
	d.fails(t, []string{"run", repository + ":unsigned", "true"}, "image.verified", "no signature")
	d.fails(t, []string{"image", "inspect", repository + ":unsigned"}, "No such image")

	dockerWantText(t, d.must(t, "pull", repository+":v1"), "Digest: "+digest)
	dockerEqual(t, d.Outcome(d.Records(audit.Filter{Action: "pull", Verdict: audit.VerdictAllow})[0].Leaf.ID), "done")
	dockerWantText(t, d.must(t, "pull", repository+"@"+digest), "Digest: "+digest)
	id, short := d.must(t, "image", "inspect", "-f", "{{.Id}}", repository+":v1"), d.must(t, "images", "-q", repository)
	for _, name := range []string{repository + ":v1", repository + "@" + digest, id, short} {
		dockerEqual(t, d.must(t, "run", "--rm", name), "signed")
	}
}

func TestDockerADeniedImageIsNeitherFetchedNorShown(t *testing.T) {
	t.Parallel()
	registry, key := signingtest.NewRegistry(t, signingtest.Options{}), signingtest.NewKey()
	name := registry.Host + "/team/app:v1"
	image := dockerBusybox(t, v1.Config{Env: []string{"SETTING=of-the-team"}}, map[string]string{"workspace/note": "kept\n"})
	digest := registry.Push("team/app:v1", image)
	registry.Attach("team/app", digest, key.Signature(digest))
	dir := dockerState(t, "")
	gt.WriteFile(t, dir+"/keys/team.pub", string(key.PublicKey()))
	gt.WriteFile(t, dir+"/trust/team.yaml", "repositories: [\""+registry.Host+"/team/app\"]\nkeys: [keys/team.pub]\n")
	gt.WriteFile(t, dir+"/policies/team.rego", "package sallyport.site.team\n\ndeny contains \"not your image\" if input.principal.name == \"other\"\n")
	g := serveCold(t, dir)
	d, other := dockerProxy(t, g, g.Agent), dockerProxy(t, g, g.Client("other", "agent"))
	manifest, err := image.Manifest()
	gt.Must(t, err)
	fetched := func() bool {
		return strings.Contains(fmt.Sprint(registry.Requests()), manifest.Layers[0].Digest.String())
	}

	other.fails(t, []string{"run", "-w", "/workspace", name, "true"}, "site.team: not your image")
	other.fails(t, []string{"image", "inspect", name}, "No such image")
	dockerWantText(t, other.call(t, http.StatusNotFound, http.MethodGet, "/images/"+name+"/json", "").Body, "site.team: not your image")
	if fetched() {
		t.Error("a layer was fetched for a request that policy denies")
	}
	dockerWantText(t, d.must(t, "image", "inspect", name), "of-the-team")
	// Nothing here names /workspace, and its files are found all the same.
	if got := d.must(t, "run", "--rm", name, "cat", "note"); got != "kept" || !fetched() {
		t.Errorf("got %q", got)
	}
	// Looking at the layers leaves no second copy of the request, which an erasure would miss.
	create := lastDecision(t, g, "create").Leaf.ID
	g.Outcome(create)
	_, err = g.Client("admin", "admin").AuditErase(t.Context(), create, "asked")
	gt.Must(t, err)
	wantNowhereInLog(t, g, `"note"`)
}

func TestDockerNothingCoversTheImage(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	const app = "example/app:1"
	config := v1.Config{Entrypoint: []string{"sh", "-c"}, Cmd: []string{"echo $PWD $FROM; cat main"}, WorkingDir: "/app", Env: []string{"FROM=image"}, User: "root"}
	dockerSign(t, d.Dir, app, dockerBusybox(t, config, map[string]string{"app/main": "main\n", "workspace/kept": "kept\n"}))
	got := d.try(t, "", "run", "--rm", app)
	dockerWantText(t, got.stderr, "The working folder /app is read-only")
	dockerWant(t, got, printed{stdout: "/app image\nmain\n"})
	for want, args := range map[string][]string{
		"kept 65534":     {app, "cd ..; echo $(cat work*/kept) $(id -u)"},
		"/":              {"-w", "/", "--entrypoint", "pwd", app},
		"data.txt":       {"-w", "/app", dockerImage, "ls"},
		"/workspace/a/b": {"-w", "/workspace/a/b", dockerImage, "sh", "-c", "touch f && pwd"},
		"/scratch":       {"-w", "/scratch", "--tmpfs", "/scratch", dockerImage, "sh", "-c", "touch f && pwd"},
	} {
		dockerEqual(t, d.must(t, append([]string{"run", "--rm"}, args...)...), want)
	}
	d.fails(t, strings.Fields("run --rm -w /absent "+dockerImage+" true"), "cannot work in /absent", "must exist in the image")
}
