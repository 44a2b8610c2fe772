//go:build oci

package e2e

import (
	"archive/tar"
	"bufio"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func dockerStartOCI(t *testing.T, data string) dockerDoor {
	t.Helper()
	g := gt.Serve(t, dockerStateWith(t, gt.OCI("crun"), data), gateway.ServeOptions{Pool: new(0)})
	return dockerProxy(t, g, g.Agent)
}

func TestOCIDockerWorkspaceOutlivesTheGateway(t *testing.T) {
	t.Parallel()
	dir := dockerStateWith(t, gt.OCI("crun"), "")
	first := gt.Spawn(t, dir)
	d := dockerWorkspace(t, first, "coder")
	const script = "echo ran >> /runs; exec sleep 600"
	for _, options := range []string{"--name old", "--name auto --rm", "--name stopped"} {
		d.must(t, dockerSmall("run -d "+options, dockerImage, "sh", "-c", script)...)
	}
	d.must(t, "rename", "old", "box")
	for _, name := range []string{"box", "auto", "stopped"} {
		gt.Eventually(t, "the first run", func() bool { return d.try(t, "", "exec", name, "cat", "/runs").stdout == "ran\n" })
	}
	d.must(t, "stop", "stopped")

	// A crash, and then an orderly stop.
	for _, stop := range []func(){first.Kill, func() { d.Stop() }} {
		stop()
		g := gt.Serve(t, dir, gateway.ServeOptions{Pool: new(0)})
		d = dockerProxy(t, g, &client.Client{URL: g.URL, Token: d.token})
		dockerEqual(t, d.must(t, "inspect", "-f", "{{.State.Status}} {{.State.ExitCode}}", "box", "auto", "stopped"), "exited 255\nexited 255\nexited 143")
		got := d.try(t, "", "exec", "box", "sh", "-c", "cat /runs; ps | grep -c '[s]leep'")
		dockerEqual(t, got.stdout, "ran\n0\n")
		dockerWantText(t, got.stderr, "sallyport: the sandbox was resumed", "its processes have ended")
		dockerWant(t, d.try(t, "", "exec", "box", "true"), printed{})
		dockerWantText(t, d.must(t, "cp", "auto:/runs", "-"), "ran\n")
		d.fails(t, []string{"exec", "stopped", "true"}, "is not running")
		dockerWantText(t, d.must(t, "diff", "stopped"), "A /runs")
	}
	d.must(t, "start", "box", "stopped")
	for _, name := range []string{"box", "stopped"} {
		gt.Eventually(t, "the second run", func() bool { return d.must(t, "exec", name, "cat", "/runs") == "ran\nran" })
	}
	d.must(t, "stop", "auto")
	d.must(t, "rm", "-f", "box", "stopped")
	dockerEqual(t, d.must(t, "ps", "-aq"), "")
	waitForNoContainers(t, d.Gateway)
}

func TestOCIDockerAFailedCopyLeavesNothing(t *testing.T) {
	t.Parallel()
	d := dockerWorkspace(t, dockerStartOCI(t, "").Gateway, "coder")
	d.must(t, "run", "-d", "--name", "box", "-m", "128m", "--label", "sallyport.disk=32m", dockerImage, "sleep", "600")
	d.must(t, "exec", "box", "sh", "-c", "mkdir /app/folder; head -c 20000000 /dev/zero > /filler")
	unchanged := func() {
		t.Helper()
		dockerEqual(t, d.must(t, "exec", "box", "sh", "-c", "ls -A /app; ls -A /app/folder; cat /app/data.txt"), "data.txt\nfolder\nfrom the image")
	}
	local := t.TempDir()
	for name, content := range map[string]string{"a/b/new": "new", "data.txt": "replaced", "z": strings.Repeat("z", 16<<20)} {
		gt.WriteFile(t, local+"/"+name, content)
	}
	d.fails(t, []string{"cp", local + "/.", "box:/app"}, "full")
	unchanged()
	for _, name := range []string{"alone", "data.txt", "a/b/alone"} {
		d.call(t, http.StatusInsufficientStorage, http.MethodPut, "/containers/box/archive?path=/app", dockerTar(t, dockerEntry{Name: name, Content: strings.Repeat("z", 16<<20)}))
		unchanged()
	}

	first := []dockerEntry{{Name: "a/new", Content: "new"}, {Name: "data.txt", Content: "replaced"}, {Name: "folder/new"}}
	for _, last := range []dockerEntry{
		{Name: "pipe", Type: tar.TypeFifo}, {Name: "link", Type: tar.TypeLink, Link: "../bin/busybox"}, {Name: "folder", Content: "a file"}, {Name: "data.txt/below"},
	} {
		if answer := d.Do(d.token, http.MethodPut, "/docker/containers/box/archive?path=/app", dockerTar(t, first[0], first[1], first[2], last)); answer.Status/100 != 4 {
			t.Errorf("with %+v, got %+v", last, answer)
		}
		unchanged()
	}

	// A link to a file that is replaced has the new content, however often it is copied.
	for range 2 {
		d.call(t, http.StatusOK, http.MethodPut, "/containers/box/archive?path=/app", dockerTar(t, first[1], dockerEntry{Name: "link", Type: tar.TypeLink, Link: "data.txt"}))
		dockerEqual(t, d.must(t, "exec", "box", "sh", "-c", "ls -A /app; echo ' twice' >> /app/data.txt; cat /app/link"), "data.txt\nfolder\nlink\nreplaced twice")
	}
}

func TestOCIDockerMiniSWEAgentEditsTheImagesFiles(t *testing.T) {
	t.Parallel()
	d := dockerWorkspace(t, dockerStartOCI(t, "").Gateway, "coder")
	id := d.create(t, "/containers/create", dockerRecorded(t, "mini-swe-agent-2.4.6.json"))
	d.must(t, "start", id)
	d.must(t, "exec", "-w", "/app", id, "sh", "-lc", "busybox sed -i s/image/agent/ data.txt")
	dockerEqual(t, d.must(t, "exec", id, "cat", "/app/data.txt"), "from the agent")
	dockerEqual(t, d.must(t, "diff", id), "C /app\nC /app/data.txt")
	d.must(t, "stop", id)
	dockerEqual(t, d.must(t, "ps", "-aq"), "")
}

func TestOCIDockerStats(t *testing.T) {
	t.Parallel()
	d := dockerStartOCI(t, "")
	d.must(t, "run", "-d", "--name", "box", dockerImage, "sh", "-c", "while :; do :; done")
	streamed := d.command(t, d.program, "stats", "--format", "{{.Name}} {{.CPUPerc}}", "box")
	lines, err := streamed.StdoutPipe()
	gt.Must(t, err)
	gt.Must(t, streamed.Start())
	defer func() { _, _ = streamed.Process.Kill(), streamed.Wait() }()
	busy := regexp.MustCompile(`box [1-9][0-9]?\.[0-9]+%`)
	once := d.must(t, "stats", "--no-stream", "--format", "{{.Name}} {{.CPUPerc}} {{.MemUsage}} {{.PIDs}}")
	if !regexp.MustCompile(busy.String() + ` [1-9][0-9.]*.iB / [0-9]+MiB [1-9]`).MatchString(once) {
		t.Errorf("got %q", once)
	}
	if !busy.MatchReader(bufio.NewReader(lines)) {
		t.Error("the stream never showed the program as busy")
	}
	d.fails(t, []string{"stats"}, `does not serve "events"`)
}

func TestOCIDockerStrictFixesGiveAWorkspace(t *testing.T) {
	t.Parallel()
	d := dockerWorkspace(t, dockerStartOCI(t, "principals: {careful: {strict: true}}\n").Gateway, "careful")
	args := []string{"run", "--rm", "-m", "128m"}
	for _, fix := range regexp.MustCompile(`fix: use ([^;\n]+)`).FindAllStringSubmatch(d.fails(t, append(args, dockerImage, "true"), "limits.explicit").stderr, -1) {
		args = append(args, strings.Fields(strings.Replace(fix[1], "size=4g", "size=64m", 1))...)
	}
	dockerEqual(t, d.must(t, append(args, dockerImage, "sh", "-c", "touch /f && busybox chown 7 /f && id -u")...), "0")
}
