//go:build interop

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

const e2bSiteRule = `package sallyport.site.guard

deny contains {"message": "that path is closed", "hint": "use another folder"} if {
	input.door == "e2b"
	some path in {input.transfer.path} | {entry.path | some entry in input.transfer.entries}
	contains(path, "/forbidden")
}

deny contains {"message": "that folder is closed", "hint": "use another folder"} if {
	input.spec.program.cell
	input.spec.program.workdir == "/forbidden"
}
`

// e2bSDK is one version of the SDKs, and a gateway for it.
type e2bSDK struct {
	*gt.Gateway
	dir string
	env []string
}

func startE2BSDK(t *testing.T, version string) e2bSDK {
	dir := t.TempDir()
	gt.Must(t, os.CopyFS(dir, os.DirFS("testdata/e2b/"+version)))
	gt.Must(t, os.CopyFS(dir, os.DirFS("testdata/e2b/scripts")))
	install := exec.CommandContext(t.Context(), "npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
	install.Dir = dir
	if out := capture(t, install); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	// The older interpreter, and getHost, go to a subdomain whatever E2B_SANDBOX_URL says. This proxy serves them all.
	subdomains := httptest.NewUnstartedServer(nil)
	port := subdomains.Listener.Addr().(*net.TCPAddr).Port
	site := egressServe(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "from the site") })
	files := site.policy("127.0.0.1")
	files["policies/guard.rego"] = e2bSiteRule
	files["policies/data.yaml"] += "\n" + e2bWorkspaces + "modes: {command.deny_list: enforce}\ncommands: {deny: [nc]}\n"
	g := gt.Start(t, gt.Options{Files: files, Config: egressConfig + fmt.Sprintf(
		"e2b: {domain: 'e2b.test:%d', templates: {small: {profile: default}, rooted: {profile: workspace}}}\n", port)})
	dockerSign(t, g.Dir, dockerImage, dockerBusybox(t, v1.Config{}, map[string]string{"app/data.txt": "from the image\n"}))
	gateway, err := url.Parse(g.URL)
	gt.Must(t, err)
	subdomains.Config.Handler = httputil.NewSingleHostReverseProxy(gateway)
	gt.WriteFile(t, dir+"/ca.pem", serveTLS(t, subdomains, "*.e2b.test"))
	// Nothing else is inherited, so no key or proxy of the machine's reaches the SDKs.
	return e2bSDK{g, dir, []string{
		"PATH=" + os.Getenv("PATH"), "E2B_API_URL=" + g.URL, "E2B_SANDBOX_URL=" + g.URL, "OPENAI_AGENTS_DISABLE_TRACING=1",
		"NODE_EXTRA_CA_CERTS=" + dir + "/ca.pem", fmt.Sprintf("ALLOWED_PORTS=%s,%d", gateway.Port(), port), "SDK=" + version, "SITE=" + site.plain,
	}}
}

// run runs a script as a principal of its own, which is named after it.
func (s e2bSDK) run(t *testing.T, name string) printed {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "node", "--import", "./guard.mjs", name+".mjs")
	cmd.Dir = s.dir
	cmd.Env = append(slices.Clone(s.env), "E2B_API_KEY="+s.Client(name, "agent").Token, "WORKSPACE_KEY="+workspaceUser(t, s.Gateway, name+"-coder").Token)
	return capture(t, cmd)
}

// check runs a script's tests, and looks in the log for each denial that it was told of.
func (s e2bSDK) check(t *testing.T, name string, denials int) {
	out := s.run(t, name)
	if out.code != 0 || !regexp.MustCompile(`(?m)^\S+ pass [1-9]`).MatchString(out.stdout) {
		t.Fatalf("exit %d\n%s%s", out.code, out.stdout, out.stderr)
	}
	var recorded []string
	for _, record := range s.Records(audit.Filter{Kind: audit.KindDecision, Principal: name}) {
		input := fromJSON[policies.Input](t, string(record.Payloads[audit.PayloadInput]))
		if input.Action != policies.ActionConnect && (input.Door != "e2b" || record.Leaf.Door != "e2b") {
			t.Errorf("a %s came through the door %s", input.Action, input.Door)
		}
		for _, rule := range record.Leaf.Rules {
			recorded = append(recorded, "denied "+record.Leaf.ID+" "+rule)
		}
	}
	told := regexp.MustCompile(`denied \w{28} \S+`).FindAllString(out.stdout, -1)
	if len(told) != denials || slices.ContainsFunc(told, func(denial string) bool { return !slices.Contains(recorded, denial) }) {
		t.Errorf("want %d denials; the SDK was told of %q, and the log has %q", denials, told, recorded)
	}
}

func TestInteropE2B(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"current", "older"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			sdk := startE2BSDK(t, version)
			for name, denials := range map[string]int{"sandboxes": 11, "commands": 0, "files": 0, "interpreter": 1, "workspaces": 0} {
				t.Run(name, func(t *testing.T) { sdk.check(t, name, denials) })
			}
			var refused []string
			for _, record := range sdk.Records(audit.Filter{Kind: audit.KindRefusal, Principal: "sandboxes", Status: "not_served", Oldest: true}) {
				refused = append(refused, fromJSON[struct{ Route string }](t, string(record.Payloads[audit.PayloadDetail])).Route)
			}
			for _, route := range []string{"/v3/templates", "/volumes", "/sandboxes/{id}/metrics", "(a port)"} {
				if !slices.Contains(refused, route) {
					t.Errorf("the log has no refusal of %s, only of %q", route, refused)
				}
			}
			if version == "current" {
				t.Run("agents", func(t *testing.T) { sdk.check(t, "agents", 0) })
				t.Run("documented", sdk.checkDocumented)
				t.Run("guard", sdk.checkGuard)
			}
			if !t.Failed() {
				waitForNoContainers(t, sdk.Gateway)
			}
		})
	}
}

func (s e2bSDK) checkDocumented(t *testing.T) {
	gt.WriteFile(t, filepath.Join(s.dir, "example.mjs"), docExample(t, "e2b.md", "js", "Sandbox.create"))
	if out := s.run(t, "example"); out.code != 0 || !strings.Contains(out.stdout, "42") {
		t.Errorf("%+v", out)
	}
}

// The scripts' own guard must stop a connection, here to a server of the test's that is not on its list.
func (s e2bSDK) checkGuard(t *testing.T) {
	unlisted := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the guard let a request through") }))
	defer unlisted.Close()
	gt.WriteFile(t, filepath.Join(s.dir, "stray.mjs"), fmt.Sprintf("import { Sandbox } from 'e2b'\nawait Sandbox.create({ apiUrl: %q })", unlisted.URL))
	if out := s.run(t, "stray"); out.code != 3 {
		t.Errorf("got %+v", out)
	}
}
