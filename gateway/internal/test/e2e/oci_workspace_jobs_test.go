//go:build oci

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"image/png"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// jobsImage is Debian with a compiler, pandas, and a git checkout in /testbed that root owns.
const jobsImage = "example/debian:1"

// These are an agent's everyday jobs, with nothing granted but the label and a mirror.
func TestOCIWorkspaceJobs(t *testing.T) {
	t.Parallel()
	mirror := egressServe(t, http.FileServer(http.Dir(jobsMirror(t))).ServeHTTP)
	// The budgets are set so that the machine's size does not matter.
	dir := gt.NewState(t, gt.Options{Config: gt.OCI("crun") + egressConfig + "capacity: {memory: 16GiB, disk: 32GiB}\n", Files: mirror.policy("127.0.0.1/32")})
	dockerSign(t, dir, jobsImage, jobsBuildImage(t))
	g := serveCold(t, dir)
	// Most of a job is waiting, so they all run at once, whatever -parallel says.
	var all sync.WaitGroup
	for name, job := range map[string]func(*testing.T, *client.Client){
		"checkout": func(t *testing.T, c *client.Client) { jobFixCheckout(t, dockerProxy(t, g, c)) },
		"apt":      func(t *testing.T, c *client.Client) { jobInstallAndCompile(t, c, mirror.plain) },
		"disk":     jobFillDisk,
		"pandas":   jobChartData,
		"server":   jobFetchFromServer,
	} {
		token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: name, Role: "agent", Labels: map[string]string{"workspace": "true"}})
		gt.Must(t, err)
		all.Go(func() {
			t.Run(name, func(t *testing.T) { job(t, &client.Client{URL: g.URL, Token: token.Secret, HTTP: g.Agent.HTTP}) })
		})
	}
	all.Wait()
}

func jobFixCheckout(t *testing.T, d dockerDoor) {
	id := d.must(t, "run", "--detach", "--workdir", "/testbed", jobsImage, "sleep", "2h")
	bash := func(script string) printed {
		return d.try(t, "", "exec", "--workdir", "/testbed", id, "bash", "-lc", script)
	}
	dockerWant(t, bash("id -un; stat -c %U calc.py .git; git status --short"), printed{stdout: "root\nroot\nroot\n"})
	if failed := bash("python3 -B test_calc.py"); failed.code != 1 || !strings.Contains(failed.stderr, "AssertionError") {
		t.Errorf("before the fix: %+v", failed)
	}
	dockerWant(t, bash("sed -i 's/a - b/a + b/' calc.py"), printed{})
	dockerWant(t, bash("python3 -B test_calc.py"), printed{stdout: "passed\n"})
	dockerWant(t, bash("git diff | grep -v ^index"), printed{stdout: `diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
`})
	d.must(t, "rm", "--force", id)
}

func jobInstallAndCompile(t *testing.T, c *client.Client, mirror string) {
	_, run := jobsWorkspace(t, c, client.Request{Egress: []string{mirror}, Files: []client.File{
		{Path: "main.c", Content: "#include <stdio.h>\n#include <answer.h>\nint main(void) { printf(\"%d\\n\", ANSWER); }\n"},
		{Path: "/etc/apt/sources.list", Content: "deb [trusted=yes] http://" + mirror + "/ ./\n"},
	}})
	wantExit(t, run("rm -f /etc/apt/sources.list.d/*; { apt-get update --error-on=any && apt-get install -y libanswer-dev; } >&2"), 0, "")
	wantExit(t, run("stat -c '%U %a' /var/lib/answer; make -s main && ./main"), 0, "daemon 2750\n42\n")
}

func jobFillDisk(t *testing.T, c *client.Client) {
	_, run := jobsWorkspace(t, c, client.Request{Limits: client.Limits{Memory: "256MiB", Disk: "1200MiB"}})
	wantExit(t, run("dd if=/dev/zero of=first bs=1M count=1024 status=none && stat -c %s first"), 0, "1073741824\n")
	full := run("dd if=/dev/zero of=/tmp/second bs=1M count=200 status=none")
	wantExit(t, full, 1, "")
	dockerWantText(t, full.Stderr, "No space left on device")
	wantExit(t, run("rm /tmp/second && echo alive >third && cat third && stat -c %s first"), 0, "alive\n1073741824\n")
}

func jobChartData(t *testing.T, c *client.Client) {
	csv, rows, total := bytes.NewBufferString("id,region,amount,note\n"), 0, 0
	for ; csv.Len() < 20e6; rows++ {
		fmt.Fprintf(csv, "%d,region-%d,%d,order number %d\n", rows, rows%7, rows%1000, rows)
		total += rows % 1000
	}
	session := mcpOverHTTP(t, c)
	created := mcpCall(t, session, "create_sandbox", `{"image": "`+jobsImage+`"}`, false, "sandbox_id")
	id := fromJSON[client.Response](t, toJSON(t, created.StructuredContent)).Sandbox.ID
	gt.Must(t, c.PutFile(t.Context(), id, "orders.csv", csv))
	cell := func(code string) string { return toJSON(t, map[string]string{"sandbox_id": id, "code": code}) }
	mcpCall(t, session, "run_cell", cell("import pandas\norders = pandas.read_csv('orders.csv')\nlen(orders), int(orders.amount.sum())"),
		false, fmt.Sprintf("(%d, %d)", rows, total))
	content := mcpCall(t, session, "run_cell", cell("orders.groupby('region').amount.sum().plot.bar(color='#ff0000')"), false, "exit code 0").Content
	image, ok := content[len(content)-1].(*sdk.ImageContent)
	if !ok || image.MIMEType != "image/png" {
		t.Fatalf("got %.1000s", toJSON(t, content))
	}
	chart, err := png.Decode(bytes.NewReader(image.Data))
	gt.Must(t, err)
	bars, inBar := 0, false
	for x := range chart.Bounds().Dx() {
		r, g, _, _ := chart.At(x, chart.Bounds().Dy()/2).RGBA()
		red := r == 0xffff && g == 0
		if red && !inBar {
			bars++
		}
		inBar = red
	}
	if bars != 7 {
		t.Errorf("the chart has %d bars, want one for each of 7 regions", bars)
	}
}

func jobFetchFromServer(t *testing.T, c *client.Client) {
	const port = 8000
	id, _ := jobsWorkspace(t, c, client.Request{Ports: []int{port}})
	bundle := make([]byte, 5e6)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bundle) // it never fails
	gt.Must(t, c.PutFile(t.Context(), id, "bundle.js", bytes.NewReader(bundle)))
	server, err := c.Exec(t.Context(), id, client.Request{Background: true, Command: []string{"python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", fmt.Sprint(port)}})
	gt.Must(t, err)
	gt.Eventually(t, "the server to listen", func() bool {
		output, err := c.ProcessOutput(t.Context(), id, server.Process.ID, 0, 0)
		gt.Must(t, err)
		return output.Complete || strings.Contains(output.Stdout, "Serving HTTP")
	})
	conn, err := c.DialPort(t.Context(), id, port)
	gt.Must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET /bundle.js HTTP/1.0\r\n\r\n")
	gt.Must(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	gt.Must(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(got, bundle) {
		t.Errorf("got %s with %d bytes, and %v", response.Status, len(got), err)
	}
}

// jobsWorkspace creates a sandbox with the caller's default profile, and returns a way to run scripts in it.
func jobsWorkspace(t *testing.T, c *client.Client, request client.Request) (id string, run func(script string) client.Result) {
	t.Helper()
	request.Image = jobsImage
	created, err := c.CreateSandbox(t.Context(), request)
	gt.Must(t, err)
	t.Cleanup(func() { gt.Must(t, c.DeleteSandbox(context.Background(), created.Sandbox.ID)) })
	return created.Sandbox.ID, func(script string) client.Result {
		t.Helper()
		response, err := c.Exec(t.Context(), created.Sandbox.ID, client.Request{Command: []string{"bash", "-c", script}})
		gt.Must(t, err)
		return *response.Result
	}
}

// jobsMake writes executable files in a new folder, runs a script there, and returns the folder.
func jobsMake(t *testing.T, files map[string]string, script string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		gt.WriteFile(t, filepath.Join(dir, name), content)
	}
	cmd := exec.Command("sh", "-ec", "chmod -R 755 .\n"+script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	if got := capture(t, cmd); got.code != 0 {
		t.Fatalf("%s: %+v", script, got)
	}
	return dir
}

// jobsMirror returns the folder of an apt repository with one package, whose script needs root's capabilities.
func jobsMirror(t *testing.T) string {
	t.Helper()
	return jobsMake(t, map[string]string{
		"package/DEBIAN/control":       "Package: libanswer-dev\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: the answer\n",
		"package/DEBIAN/postinst":      "#!/bin/sh\ninstall -d -o daemon -g daemon -m 2750 /var/lib/answer\n",
		"package/usr/include/answer.h": "#define ANSWER 42\n",
	}, `dpkg-deb --root-owner-group --build package answer.deb
		{ cat package/DEBIAN/control; echo "Filename: answer.deb"; stat -c 'Size: %s' answer.deb; echo "SHA256: $(sha256sum <answer.deb | cut -c-64)"; } >Packages`)
}

// jobsBuildImage gives the same digest each time, so that the launcher unpacks the image once. Its layers are not compressed, to save time.
func jobsBuildImage(t *testing.T) v1.Image {
	t.Helper()
	built := capture(t, exec.Command("../../../../.ci/workspace-base", "--tar"))
	if built.code != 0 {
		t.Fatalf("building the image: %+v", built)
	}
	checkout := jobsMake(t, map[string]string{
		"testbed/calc.py":      "def add(a, b):\n    return a - b\n",
		"testbed/test_calc.py": "import time, calc\nassert calc.add(2, 3) == 5\ntime.sleep(20)\nprint('passed')\n",
	}, `cd testbed; git init --quiet --template=; git add .
		GIT_AUTHOR_DATE='@1 +0000' GIT_COMMITTER_DATE='@1 +0000' git -c user.name=test -c user.email=test@example.org commit --quiet --message=Add
		rm .git/index; git read-tree HEAD # an index without this machine's times
		cd ..; tar --create --file=layer.tar --sort=name --mtime=@1 --owner=0 --group=0 --numeric-owner testbed`)
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1),
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	gt.Must(t, err)
	for _, path := range []string{strings.TrimSpace(built.stdout), checkout + "/layer.tar"} {
		layer, err := os.ReadFile(path)
		gt.Must(t, err)
		image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.OCIUncompressedLayer))
		gt.Must(t, err)
	}
	return mutate.ConfigMediaType(image, types.OCIConfigJSON)
}
