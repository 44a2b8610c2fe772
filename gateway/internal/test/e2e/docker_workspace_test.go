package e2e

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/runner/image"
)

// dockerWorkspaceData accepts what a plain Docker engine cannot hold.
const dockerWorkspaceData = "accept_unenforced: [disk, user_namespace]\n"

// dockerWorkspace is the door of a principal that has the workspace label.
func dockerWorkspace(t *testing.T, g *gt.Gateway, name string) dockerDoor {
	t.Helper()
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: name, Role: "agent", Labels: map[string]string{"workspace": "true"}})
	gt.Must(t, err)
	return dockerProxy(t, g, &client.Client{URL: g.URL, Token: token.Secret, HTTP: g.Agent.HTTP})
}

// dockerSmall is a run or a create that reserves little, followed by its own arguments.
func dockerSmall(command string, args ...string) []string {
	return append(strings.Fields(command+" -m 128m --storage-opt size=64m"), args...)
}

func TestDockerWorkspace(t *testing.T) {
	t.Parallel()
	plain := dockerStart(t, dockerWorkspaceData)
	d := dockerWorkspace(t, plain.Gateway, "coder")
	got := d.try(t, "", dockerSmall("run -d --name first --shm-size 5m -v /data", dockerImage, "sleep", "600")...)
	dockerWantText(t, got.stderr, "workspace profile applied --network none --user 0:0 --cap-drop ALL --cap-add CHOWN")
	d.must(t, "rename", "first", "box")
	dockerEqual(t, d.must(t, "exec", "box", "sh", "-c", "echo new > /app/new && echo $(id -u) > /data/id && rm /app/data.txt && cat /data/id; df -k /dev/shm | grep -o 5120 | head -n1"), "0\n5120")
	dockerEqual(t, d.must(t, "exec", "-u", "7:8", "box", "sh", "-c", "echo $(id -u) $(id -g)"), "7 8")
	dockerEqual(t, d.must(t, "inspect", "-f", "{{.Name}} {{.Config.User}} {{.HostConfig.ReadonlyRootfs}} {{.HostConfig.ShmSize}} {{.HostConfig.StorageOpt.size}}", "box"), "/box 0:0 false 5242880 67108864")
	dockerWantText(t, d.must(t, "diff", "box")+"\n", "C /app\n", "D /app/data.txt\n", "A /app/new\n", "A /data/id\n")
	if top := d.must(t, "top", "box"); !regexp.MustCompile(`^UID +PID .* CMD\n0 +\d+ .* sleep 600$`).MatchString(top) {
		t.Errorf("top printed:\n%s", top)
	}
	type usage struct {
		Memory struct{ Usage, Limit int64 } `json:"memory_stats"`
		PIDs   struct{ Current int64 }      `json:"pids_stats"`
	}
	if u := fromJSON[usage](t, d.call(t, http.StatusOK, http.MethodGet, "/containers/box/stats?stream=0&one-shot=1", "").Body); u.Memory.Usage <= 0 || u.Memory.Usage > u.Memory.Limit || u.PIDs.Current < 1 {
		t.Errorf("got %+v", u)
	}

	local := t.TempDir()
	gt.WriteFile(t, local+"/tree/a", "linked")
	gt.Must(t, os.Link(local+"/tree/a", local+"/tree/b"))
	d.must(t, "cp", local+"/tree", "box:/app")
	d.must(t, "stop", "box")
	d.must(t, "start", "box")
	dockerEqual(t, d.must(t, "exec", "box", "sh", "-c", "echo ' twice' >> /app/tree/a; cat /app/new /app/tree/b"), "new\nlinked twice")
	d.must(t, "rm", "-f", "box")

	// llm-sandbox names its image by an ID that only its own machine had.
	body := dockerRecorded(t, "llm-sandbox.json")
	id := d.create(t, "/containers/create", strings.Replace(body, fromJSON[struct{ Image string }](t, body).Image, d.must(t, "image", "inspect", "-f", "{{.Id}}", dockerImage), 1))
	d.must(t, "rm", id)
}

func TestDockerWorkspaceTakesTheImagesUser(t *testing.T) {
	t.Parallel()
	plain := dockerStart(t, dockerWorkspaceData)
	d := dockerWorkspace(t, plain.Gateway, "coder")
	users := map[string]string{"etc/passwd": "root:x:0:0::/:/bin/sh\napp:x:1000:1001::/:/bin/sh\n"}
	dockerSign(t, d.Dir, "example/app:1", dockerBusybox(t, v1.Config{User: "app"}, users))
	dockerSign(t, d.Dir, "example/ours:1", dockerBusybox(t, v1.Config{User: "65534:65534", Labels: map[string]string{image.BaseLabel: "x"}}, users))
	dockerEqual(t, d.must(t, dockerSmall("run --rm", "example/app:1", "sh", "-c", "echo $(id -u) $(id -g)")...), "1000 1001")
	dockerEqual(t, d.must(t, dockerSmall("run --rm", "example/ours:1", "id", "-u")...), "0")
}

func TestDockerRootUnderAnExceptionRuns(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, `exceptions:
  - {id: root, rule: user.non_root, principal: agent, reason: a test, approver: security, expires: "`+time.Now().AddDate(0, 0, 2).Format(time.DateOnly)+`"}
`)
	dockerEqual(t, d.must(t, "run", "--rm", "-u", "root", dockerImage, "id", "-u"), "0")
	d.fails(t, []string{"run", "--rm", "-u", "someone", dockerImage, "true"}, "policy denied", "isolation.enforced", "is not uid:gid")
}
