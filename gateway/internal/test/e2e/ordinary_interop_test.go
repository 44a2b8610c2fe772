//go:build interop

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// ordinaryProgram returns the file of one of this machine's programs, and the folder that holds all of its own files.
func ordinaryProgram(t *testing.T, name string) (file, home string) {
	file, err := exec.LookPath(name)
	gt.Must(t, err)
	file, err = filepath.EvalSymlinks(file)
	gt.Must(t, err)
	if home = filepath.Dir(filepath.Dir(file)); home == "/usr" || home == "/usr/local" {
		home = file
	}
	return file, home
}

// ordinaryGateway starts a gateway whose caches lend a container this machine's libraries and the
// paths that match, each at its own place. It returns a function that runs a command with them and with egress.
func ordinaryGateway(t *testing.T, site egressSite, patterns ...string) func(env map[string]string, command ...string) client.Result {
	config, request := egressConfig+"caches:\n", site.program("")
	for _, pattern := range append(patterns, "/usr/lib/*-linux-gnu") {
		paths, err := filepath.Glob(pattern)
		gt.Must(t, err)
		for _, path := range paths {
			name := fmt.Sprint("lent", len(request.Caches))
			config += fmt.Sprintf("  %s: {source: %q, target: %[2]q}\n", name, path)
			request.Caches = append(request.Caches, name)
		}
	}
	g := gt.Start(t, gt.Options{Config: config, Files: site.policy("127.0.0.0/8")})
	request.Language, request.Code, request.Profile = "", "", "build"
	return func(env map[string]string, command ...string) client.Result {
		request.Env, request.Command = env, command
		return mustRun(t, g.Agent, request)
	}
}

func ordinaryWant(t *testing.T, result client.Result, stdout string) {
	t.Helper()
	if diff := cmp.Diff(stdout, result.Stdout); diff != "" || result.ExitCode == nil || *result.ExitCode != 0 {
		t.Errorf("stdout (-want +got):\n%s\n%s", diff, toJSON(t, result))
	}
}

// ordinaryReadable copies a folder to one that is not under the container's own /tmp, and that its user can read.
func ordinaryReadable(t *testing.T, from string) string {
	dir, err := os.MkdirTemp("/var/tmp", "sallyport-test-")
	gt.Must(t, err)
	t.Cleanup(func() { gt.Must(t, os.RemoveAll(dir)) })
	gt.Must(t, os.Chmod(dir, 0o755))
	gt.Must(t, os.CopyFS(dir, os.DirFS(from)))
	return dir
}

func TestInteropNodeUsesTheProxyWithNoSetting(t *testing.T) {
	t.Parallel()
	node, nodeHome := ordinaryProgram(t, "node")
	npm, npmHome := ordinaryProgram(t, "npm")
	site, dir := ordinarySite(t), ordinaryReadable(t, npmInstall(t, "ordinary"))
	run := ordinaryGateway(t, site, nodeHome, npmHome, dir, "/usr/share/nodejs")
	env := map[string]string{"NODE_EXTRA_CA_CERTS": "/workspace/ca.pem"}
	if exec.CommandContext(t.Context(), node, "--experimental-websocket", "--eval=0").Run() == nil {
		env["NODE_OPTIONS"] = "--experimental-websocket"
	}
	ordinaryWant(t, run(env, node, dir+"/clients.mjs", site.plain, site.secure),
		strings.Repeat("fetch: hello\nlarge: 3000000\nget: hello\nown agent: hello\naxios: hello\nws: echo\nWebSocket: echo\n", 2)+`socket: hello
ended early: sent
localhost: local
127.0.0.1: local
refused: the proxy did not connect to other.example.org:443: HTTP/1.1 403 Forbidden (sallyport: egress.admitted_host)
NO_PROXY: direct
unrecorded: the proxy did not connect to other.example.org:80: HTTP/1.1 403 Forbidden (sallyport: egress_not_admitted)
`)
	ordinaryWant(t, run(env, node, npm, "view", "greeting", "version", "--no-update-notifier", "--registry=https://"+site.secure), "1.2.3\n")
}

func TestInteropJavaUsesTheProxyWithNoSetting(t *testing.T) {
	t.Parallel()
	java, home := ordinaryProgram(t, "java")
	site, dir := ordinarySite(t), ordinaryReadable(t, "testdata/ordinary")
	run := ordinaryGateway(t, site, home, dir, "/etc/java-*", "/etc/ssl/certs/java")
	env := map[string]string{"JAVA_TOOL_OPTIONS": "-Dgreeting=kept -XX:TieredStopAtLevel=1"}
	ordinaryWant(t, run(env, java, dir+"/Clients.java", site.plain, site.secure),
		strings.Repeat("URL: hello\nHttpClient: hello\n", 2)+strings.Repeat("URL: local\nHttpClient: local\n", 2)+
			`URL: Unable to tunnel through proxy. Proxy returns "HTTP/1.1 403 Forbidden (sallyport: egress.admitted_host)"
HttpClient: Tunnel failed, got: 403
WebSocket: echo
WebSocket: echo
WebSocket: echo
WebSocket: echo
own option: kept
home: true
host: true
`)
}
