package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestDockerExecWorksAfterManyAttachesWereClosed(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	for _, members := range []string{"", `"Tty": true,`} {
		box := d.create(t, "/containers/create", dockerBody(members, "sh", "-c", "while [ ! -e /tmp/go ]; do sleep 0.05; done; echo last"))
		attach := func() (conn dockerConn) {
			// A client that has left can take a moment to find on a busy machine.
			gt.Eventually(t, "room for an attach", func() bool {
				conn = d.send(t, "/containers/"+box+"/attach?stream=1&stdout=1", true, "", "")
				return conn.head(t) == "HTTP/1.1 101 UPGRADED"
			})
			return conn
		}
		halfClosed := attach()
		gt.Must(t, halfClosed.CloseWrite())
		d.call(t, http.StatusNoContent, http.MethodPost, "/containers/"+box+"/start", "")
		for range 256 {
			gt.Must(t, attach().Close())
		}
		dockerEqual(t, d.must(t, "exec", box, "echo", "hi"), "hi")
		d.must(t, "exec", "--detach", box, "touch", "/tmp/go")
		halfClosed.await(t, "last")
	}
}

func TestDockerARuleSeesStreamedStdin(t *testing.T) {
	t.Parallel()
	dir := dockerState(t, "")
	gt.WriteFile(t, dir+"/policies/stdin.rego", `package sallyport.site.stdin

deny contains {"rule": "site.stdin", "message": sprintf("no streamed input to %s", [input.action])} if {
	input.spec.program.stdin_streamed
	input.action in input.spec.program.args
}
`)
	g := gt.Serve(t, dir, gateway.ServeOptions{Pool: new(0)})
	d := dockerProxy(t, g, g.Agent)
	box := d.must(t, "run", "--detach", dockerImage, "sleep", "600")
	for _, action := range []string{"create", "start"} {
		d.fails(t, []string{"run", "--rm", "-i", dockerImage, "echo", action}, "no streamed input to "+action)
	}
	d.fails(t, []string{"exec", "-i", box, "echo", "exec"}, "no streamed input to exec")
	dockerEqual(t, d.must(t, "run", "--rm", dockerImage, "echo", "create", "start"), "create start")
	dockerEqual(t, d.must(t, "exec", box, "echo", "exec"), "exec")
	dockerWant(t, d.try(t, "allowed", "exec", "-i", box, "cat"), printed{stdout: "allowed"})
}

func TestDockerStoppedContainersGiveWayToTheMemoryQuota(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "defaults: {memory: 400MiB}\n")
	for range 2 {
		dockerEqual(t, d.must(t, "run", dockerImage, "echo", "ran"), "ran")
	}
}

func TestDockerARegistryThatIsDownIsNoVerdict(t *testing.T) {
	t.Parallel()
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }))
	defer registry.Close()
	repository := strings.TrimPrefix(registry.URL, "http://") + "/team/"
	g := gt.Start(t, gt.Options{Files: map[string]string{"trust/team.yaml": "repositories: ['" + repository + "*']\nkeys: [keys/image.pub]\n"}})
	for _, call := range [][3]string{
		{http.MethodGet, "/images/" + repository + "a:1/json", ""},
		{http.MethodPost, "/images/create?fromImage=" + repository + "a&tag=1", ""},
		{http.MethodPost, "/containers/create", `{"Image": "` + repository + `a:1", "Cmd": ["true"]}`},
	} {
		if answer := g.Do(g.Agent.Token, call[0], "/docker"+call[1], call[2]); answer.Status != http.StatusServiceUnavailable || answer.Header.Get("Retry-After") == "" {
			t.Errorf("%s: got %d %s", call[1], answer.Status, answer.Body)
		}
	}
}
