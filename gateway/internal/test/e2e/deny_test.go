package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func bindMount(source, target string, readOnly bool) string {
	return fmt.Sprintf(`{"type": "bind", "source": %q, "target": %q, "read_only": %t}`, source, target, readOnly)
}

func mounts(list ...string) string {
	return `"container": {"mounts": [` + strings.Join(list, ",") + `]}`
}

// denyAndFix checks that exactly these rules deny a request, and that its fix leads to an allow.
func denyAndFix(t *testing.T, g *gt.Gateway, members string, rules ...string) {
	t.Helper()
	body := `{"command": ["true"], ` + members + `}`
	answer := post(g, "/v1/runs", body)
	decision := *wantProblem(t, answer, http.StatusForbidden, "denied").Decision
	if diff := cmp.Diff(rules, slices.Compact(slices.Sorted(slices.Values(gt.Rules(decision))))); diff != "" {
		t.Error(diff)
	}
	if strings.Contains(answer.Body, `"result"`) || decision.Receipt == "" {
		t.Errorf("got %s", answer.Body)
	}
	patch, err := jsonpatch.DecodePatch([]byte(toJSON(t, decision.Fix)))
	gt.Must(t, err)
	fixed, err := patch.Apply([]byte(body))
	gt.Must(t, err)
	if again := post(g, "/v1/decisions", string(fixed)); !fromJSON[client.Response](t, again.Body).Decision.Allow {
		t.Errorf("the fixed request %s got %s", fixed, again.Body)
	}
}

func TestEachRuleDeniesAloneAndItsFixWorks(t *testing.T) {
	t.Parallel()
	listed, unlisted := t.TempDir(), t.TempDir()
	socket := strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	dir := gt.NewState(t, gt.Options{})
	// Even an operator's listing does not open the engine's socket or the state folder.
	gt.WriteFile(t, dir+"/policies/data.yaml", fmt.Sprintf("defaults: {mounts: [%q, %q, %q]}\n", listed, socket, dir+"/keys"))
	g := serveCold(t, dir)
	for rule, members := range map[string]string{
		"mounts.engine_socket":         mounts(bindMount(socket, "/in", true)),
		"mounts.state_folder":          mounts(bindMount(dir+"/keys", "/in", true)),
		"mounts.host_path":             mounts(bindMount(unlisted, "/in", true)),
		"mounts.read_only":             mounts(bindMount(listed, "/in", false)),
		"mounts.target":                mounts(bindMount(listed, "/proc", true)),
		"mounts.type":                  mounts(`{"type": "volume", "source": "data", "target": "/in", "read_only": true}`),
		"mounts.cache":                 `"caches": ["undeclared"]`,
		"network.none":                 `"container": {"network": "bridge"}`,
		"capabilities.drop_all":        `"container": {"cap_drop": []}`,
		"capabilities.none_added":      `"container": {"cap_add": ["cap_sys_admin"]}`,
		"privileges.privileged":        `"container": {"privileged": true}`,
		"privileges.no_new_privileges": `"container": {"no_new_privileges": false}`,
		"privileges.seccomp":           `"container": {"seccomp": "unconfined"}`,
		"user.non_root":                `"container": {"user": "00:65534"}`,
		"filesystem.read_only":         `"container": {"read_only": false}`,
		"filesystem.tmpfs_options":     `"container": {"tmpfs": [{"target": "/tmp", "suid": true}]}`,
		"filesystem.tmpfs_size":        `"container": {"tmpfs": [{"target": "/scratch", "size": "1GiB"}]}`,
		"namespaces.host":              `"container": {"namespaces": {"pid": "host"}}`,
		"namespaces.ipc":               `"container": {"namespaces": {"ipc": "private"}}`,
		"devices.none":                 `"container": {"devices": ["/dev/kvm"]}`,
		"limits.memory":                `"limits": {"memory": "8GiB"}`,
		"limits.swap":                  `"limits": {"swap": -1}`,
		"limits.cpus":                  `"limits": {"cpus": 0}`,
		"limits.pids":                  `"limits": {"pids": -1}`,
		"limits.cpu_time":              `"limits": {"cpu_time": "21m"}`,
		"limits.timeout":               `"limits": {"timeout": "1h"}`,
		"limits.open_files":            `"limits": {"open_files": 8193}`,
		"limits.profile":               `"profile": "huge"`,
		"isolation.available":          `"container": {"isolation": "microvm"}`,
		"egress.allowed_host":          `"egress": ["pkg.example.org:443"]`,
		"image.verified":               `"image": "` + os.Getenv("BASE") + `"`,
	} {
		t.Run(rule, func(t *testing.T) { denyAndFix(t, g, members, rule) })
	}
	t.Run("all at once", func(t *testing.T) {
		denyAndFix(t, g, `"limits": {"memory": 0, "pids": 9999}, "container": {"network": "host", "user": "root", "privileged": true, "cap_add": ["ALL"], "mounts": [`+
			bindMount(unlisted, "/a", true)+","+bindMount(listed, "/b", false)+","+bindMount(socket, "/c", false)+`]}`,
			"capabilities.none_added", "limits.memory", "limits.pids", "mounts.engine_socket", "mounts.host_path", "mounts.read_only",
			"namespaces.host", "network.none", "privileges.privileged", "user.non_root")
	})
	if started := g.Records(audit.Filter{Kind: audit.KindOutcome}); len(started) > 0 || len(g.Containers()) > 0 || g.Metric(`sallyport_starts_total{kind="cold"}`) > 0 {
		t.Errorf("something started: %+v", started)
	}
}

func TestMountsAreResolvedBeforeTheDecision(t *testing.T) {
	t.Parallel()
	base := t.TempDir()
	listed, hidden := base+"/in", base+"/hidden-target"
	socket := strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	for _, dir := range []string{listed, listed + "/below", base + "/input", hidden} {
		gt.Must(t, os.Mkdir(dir, 0o755))
	}
	gt.Must(t, os.WriteFile(listed+"/canary", []byte("seen\n"), 0o644))
	gt.Must(t, os.Symlink(hidden, listed+"/out"))
	gt.Must(t, os.Symlink(socket, base+"/innocent"))
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": fmt.Sprintf("defaults: {mounts: [%q]}\n", listed)}})
	for source, rule := range map[string]string{
		base + "/input":      "mounts.host_path",
		listed + "/below":    "mounts.host_path",
		listed + "/out":      "mounts.host_path",
		listed + "/out/..":   "mounts.host_path",
		base + "/innocent":   "mounts.engine_socket",
		filepath.Dir(socket): "mounts.engine_socket",
		"/":                  "mounts.engine_socket",
		filepath.Dir(g.Dir):  "mounts.state_folder",
	} {
		answer := post(g, "/v1/decisions", `{"command": ["true"], `+mounts(bindMount(source, "/in", true))+`}`)
		if !slices.Contains(gt.Rules(fromJSON[client.Response](t, answer.Body).Decision), rule) || strings.Contains(answer.Body, "hidden-target") {
			t.Errorf("%s: want %s and no host path, got %s", source, rule, answer.Body)
		}
	}
	request := patient(shell("cat /in/canary; touch /in/new 2>/dev/null || echo read-only"))
	request.Container.Mounts = []client.Mount{{Source: listed + "/", Target: "/in", ReadOnly: true}}
	wantExit(t, mustRun(t, g.Agent, request), 0, "seen\nread-only\n")
}

func TestSiteRulesAreLoaded(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/no_curl.rego": `package sallyport.site.no_curl

deny contains {"rule": "site.no_curl", "message": "curl is not allowed"} if "curl" in input.command.programs
`}})
	_, err := g.Agent.Run(t.Context(), shell("true && /usr/bin/curl --version"))
	if rules := gt.Rules(*gt.Problem(t, err, http.StatusForbidden, "denied").Decision); !cmp.Equal(rules, []string{"site.no_curl"}) {
		t.Errorf("got %v", rules)
	}
}
