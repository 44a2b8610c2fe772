package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// keyedSite is a host that wants a key, and another, with no secret, that has an authority of its own.
type keyedSite struct {
	keyed, other egressSite
	// key is the secret's value. marker is in each answer that repeats it, and is no secret.
	key, marker string
}

// serveKeyed passes to next, if it is not nil, the requests with the key that are not for a path at the top.
func serveKeyed(t *testing.T, next http.Handler) *keyedSite {
	s := &keyedSite{key: rand.Text() + strings.ToLower(rand.Text()), marker: rand.Text()}
	s.keyed = egressServe(t, func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		switch _, password, _ := r.BasicAuth(); {
		case password != s.key && sent != "Bearer "+s.key:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "no key", http.StatusUnauthorized)
		case r.URL.Path == "/repeat":
			w.Header().Set("X-Sent", sent)
			fmt.Fprintln(w, s.marker, sent, password)
		case strings.Count(r.URL.Path, "/") > 1 && next != nil:
			next.ServeHTTP(w, r)
		default:
			fmt.Fprintln(w, "the real key")
		}
	})
	s.other = egressServe(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "not opened") })
	return s
}

// options gives the gateway the secret. It does not know the other host's authority, so it could not open that host.
func (s *keyedSite) options(config, data string, moreHosts ...string) gt.Options {
	return gt.Options{
		Config: config + fmt.Sprintf("secrets: {forge: {file: keys/forge.token, env: FORGE_TOKEN, hosts: [%q]}}\n", s.keyed.secure) +
			"egress:\n  ca: keys/company-ca.pem\n  hosts: {pkg.example.org: 127.0.0.1}\n",
		Files: map[string]string{
			"keys/forge.token": s.key + "\n", "keys/company-ca.pem": s.keyed.authority.Content,
			"policies/data.yaml": data + fmt.Sprintf("defaults: {secrets: [forge], private_addresses: [127.0.0.1/32], egress: %s}\n",
				`["`+strings.Join(append(moreHosts, s.keyed.secure, s.other.secure), `", "`)+`"]`),
		},
	}
}

func (s *keyedSite) with(request client.Request) client.Request {
	request.Secrets, request.Egress = []string{"forge"}, []string{s.keyed.secure, s.other.secure}
	return request
}

// fetchBoth prints what each host answers to a program with no setting of its own.
func (s *keyedSite) fetchBoth() client.Request {
	return patient(python(fmt.Sprintf(`import os, urllib.request
for host, token in (%q, os.environ["FORGE_TOKEN"]), (%q, "own"):
    try:
        print(urllib.request.urlopen(urllib.request.Request("https://" + host, headers={"Authorization": "Bearer " + token})).read().decode(), end="")
    except OSError as error:
        print(getattr(error.reason, "reason", error))
`, s.keyed.secure, s.other.secure)))
}

// traces returns the key, and the part of its base64 that does not depend on what is around it, at each of three alignments.
func (s *keyedSite) traces() []string {
	traces := []string{s.key}
	for skip := range 3 {
		rest := s.key[skip:]
		traces = append(traces, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return traces
}

// wantNoTrace searches a place for the key. The search must find control, or it has not seen what the place holds.
func (s *keyedSite) wantNoTrace(t *testing.T, place, content, control string) {
	t.Helper()
	if !strings.Contains(content, control) {
		t.Errorf("%q is not in %s", control, place)
	}
	if s.isIn(content) {
		t.Errorf("the key is in %s", place)
	}
}

func (s *keyedSite) isIn(content string) bool {
	return slices.ContainsFunc(s.traces(), func(trace string) bool { return strings.Contains(content, trace) })
}

// searchSandbox has a sandbox get the key repeated to it, and then search itself. It returns the placeholder.
func (s *keyedSite) searchSandbox(t *testing.T, b box) (placeholder string) {
	t.Helper()
	raised := func(text string) string {
		return hex.EncodeToString([]byte(strings.Map(func(r rune) rune { return r + 1 }, text)))
	}
	wanted := [][2]string{{"answer", raised(s.marker)}}
	for _, trace := range s.traces() {
		wanted = append(wanted, [2]string{"KEY", raised(trace)})
	}
	result := b.exec(patient(client.Request{
		Command: []string{"python3", "search.py", "https://" + s.keyed.secure + "/repeat", toJSON(t, wanted)},
		Files:   []client.File{{Path: "search.py", Content: contractRead(t, "testdata/trust/search.py")}},
	})).Result
	wantExit(t, *result, 0, "variables: placeholder\nfiles: answer placeholder\nmemory: answer placeholder\n")
	s.wantNoTrace(t, "the output", result.Stderr, s.marker)
	return strings.Fields(result.Stderr)[0]
}

// searchGateway searches all that a gateway keeps and says.
func (s *keyedSite) searchGateway(t *testing.T, g *gt.Gateway, placeholder string) {
	t.Helper()
	s.wantNoTrace(t, "the metrics", g.Do(g.Client("watcher", "monitor").Token, http.MethodGet, "/metrics", "").Body, "sallyport_starts_total")
	g.Stop()
	s.wantNoTrace(t, "the operator's log", g.OperatorLog(), "policy loaded")
	var decoded strings.Builder
	for _, record := range g.Records(audit.Filter{}) {
		fmt.Fprintf(&decoded, "%+v %s\n", record.Leaf, record.Payloads)
	}
	s.wantNoTrace(t, "the log", decoded.String(), placeholder)
	var holders []string
	state := os.DirFS(g.Dir)
	gt.Must(t, fs.WalkDir(state, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(state, path)
		if s.isIn(string(content)) {
			holders = append(holders, path)
		}
		return err
	}))
	if diff := cmp.Diff([]string{"keys/forge.token"}, holders); diff != "" {
		t.Errorf("the files of the state folder that hold the key (-want +got):\n%s", diff)
	}
}

// lendFile declares a cache that puts a file in the place of one of the image's.
func lendFile(t *testing.T, name, target, content string) string {
	path := filepath.Join(t.TempDir(), name)
	gt.Must(t, os.WriteFile(path, []byte(content), 0o644))
	return fmt.Sprintf("  %s: {source: %q, target: %q}\n", name, path, target)
}

const imageRoots = "/etc/ssl/certs/ca-certificates.crt"

// trustOnAReadOnlyRoot starts warm and cold. It leaves running the sandbox that searched itself, and returns its placeholder.
func trustOnAReadOnlyRoot(t *testing.T, backend string) (*keyedSite, *gt.Gateway, string) {
	s := serveKeyed(t, nil)
	options := s.options(backend+"caches:\n"+lendFile(t, "roots", imageRoots, s.other.authority.Content), "")
	options.Pool = 1
	g := gt.Start(t, options)

	waitForPool(t, g, 1)
	wantExit(t, mustRun(t, g.Agent, s.with(s.fetchBoth())), 0, "the real key\nCERTIFICATE_VERIFY_FAILED\n")
	if warm := g.Metric(`sallyport_starts_total{kind="warm"}`); warm != 1 {
		t.Errorf("%v starts were warm", warm)
	}

	b := newBox(t, g.Agent, s.with(client.Request{Profile: "standard", Caches: []string{"roots"}}))
	wantExit(t, *b.exec(s.fetchBoth()).Result, 0, "the real key\nnot opened\n")
	return s, g, s.searchSandbox(t, b)
}

func TestASecretIsUsedWithNoSettingAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	s, g, placeholder := trustOnAReadOnlyRoot(t, "")

	tiny := s.with(shell("true"))
	tiny.Container.ShmSize = "128KiB"
	_, err := g.Agent.Run(t.Context(), tiny)
	gt.Problem(t, err, http.StatusBadRequest, "shm_too_small")

	unopened := patient(shell(`ls /dev/shm/.sallyport; env | grep -c -e CERT -e _CA -e trustStore -e APT -e WGET; true`))
	unopened.Egress = []string{s.other.secure}
	wantExit(t, mustRun(t, g.Agent, unopened), 0, "proxy.cjs\n0\n")
	s.searchGateway(t, g, placeholder)
}

// trustInAWorkspace calls searchDisks while a workspace, a snapshot of it and a copy of that exist.
func trustInAWorkspace(t *testing.T, backend, data string, searchDisks func(s *keyedSite, placeholder string, disks ...string)) {
	s := serveKeyed(t, nil)
	g := gt.Start(t, s.options(backend, data))
	coder := workspaceUser(t, g, "coder")
	b := newBox(t, coder, s.with(smallWorkspace()))
	placeholder := s.searchSandbox(t, b)
	addRoot := patient(shell("cat ca.pem >>" + imageRoots + "; cp /dev/shm/.sallyport/authority.pem first.pem"))
	addRoot.Files = []client.File{s.other.authority}
	wantExit(t, *b.exec(addRoot).Result, 0, "")
	taken, err := coder.CreateSnapshot(t.Context(), b.id, client.SnapshotRequest{})
	gt.Must(t, err)
	s.searchGateway(t, g, placeholder)

	g = serveCold(t, g.Dir)
	coder.URL = g.URL
	resumed := b.exec(s.fetchBoth())
	if wantExit(t, *resumed.Result, 0, "the real key\nnot opened\n"); resumed.Resumed == nil {
		t.Error("the workspace was not resumed")
	}
	b.prints(`cmp -s first.pem /dev/shm/.sallyport/authority.pem || echo new authority; grep -q "$FORGE_TOKEN" kept || echo new placeholder`, "new authority\nnew placeholder\n")
	copied := newBox(t, coder, client.Request{Snapshot: taken.Snapshot.ID, Limits: client.Limits{Memory: "256MiB"}})
	changes, err := coder.Changes(t.Context(), copied.id)
	gt.Must(t, err)
	var all strings.Builder
	for _, change := range changes.Changes {
		// What is not a regular file has no digest.
		if change.SHA256 != "" {
			file, err := coder.GetFile(t.Context(), copied.id, change.Path)
			all.WriteString(readAllAndClose(t, file, err))
		}
	}
	s.wantNoTrace(t, "the files of the snapshot", all.String(), placeholder)
	if searchDisks != nil {
		searchDisks(s, placeholder, b.id, taken.Snapshot.ID)
	}
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	gt.Must(t, coder.DeleteSandbox(t.Context(), copied.id))
	gt.Must(t, coder.DeleteSnapshot(t.Context(), taken.Snapshot.ID))
}

func TestASecretInAWorkspaceSurvivesAResumeAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	trustInAWorkspace(t, "backend: docker\n", "accept_unenforced: [disk, user_namespace]\n", nil)
}
