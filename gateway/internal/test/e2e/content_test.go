package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

const contentKey = "AK" + "IA" + "Q7ZX3MBV5TKW2RNH"

// documentedContentPolicy writes the examples of the page about content into a folder, and returns it.
func documentedContentPolicy(t *testing.T, dir string, withSiteRule bool) string {
	gt.WriteFile(t, dir+"/content.yaml", docExample(t, "content.md", "yaml", "deny_imports:"))
	if withSiteRule {
		gt.WriteFile(t, dir+"/no_drop.rego", docExample(t, "content.md", "rego", "no_drop"))
		gt.WriteFile(t, dir+"/content_test.yaml", docExample(t, "content.md", "yaml", "cases:"))
	}
	return dir
}

func wantContentDenial(t *testing.T, err error, rule string) client.Decision {
	t.Helper()
	p, _ := errors.AsType[*client.Problem](err)
	if p == nil || p.Decision == nil || !slices.Equal(slices.Compact(gt.Rules(*p.Decision)), []string{rule}) || strings.Contains(toJSON(t, p), contentKey) {
		t.Fatalf("want a denial by %s that does not quote the key, got %+v, %v", rule, p, err)
	}
	return *p.Decision
}

// contentArchive is compressed, and has each kind of entry.
func contentArchive(t *testing.T, text string) io.Reader {
	var archive bytes.Buffer
	w := gzip.NewWriter(&archive)
	_, err := io.WriteString(w, dockerTar(t,
		dockerEntry{Name: "./", Type: tar.TypeDir}, dockerEntry{Name: "d/", Type: tar.TypeDir}, dockerEntry{Name: "d/empty", Type: tar.TypeReg},
		dockerEntry{Name: "d/a.txt", Type: tar.TypeReg, Content: text}, dockerEntry{Name: "s", Type: tar.TypeSymlink, Link: "d"},
		dockerEntry{Name: "a.py", Type: tar.TypeLink, Link: "d/a.txt"}, dockerEntry{Name: "b.sh", Type: tar.TypeReg, Content: "ls | wc"},
	))
	gt.Must(t, errors.Join(err, w.Close()))
	return &archive
}

func replayReport(t *testing.T, got printed) client.ReplayReport {
	t.Helper()
	if got.code > 1 {
		t.Fatalf("got %+v", got)
	}
	return fromJSON[client.ReplayReport](t, got.stdout)
}

func TestDocumentedContentRules(t *testing.T) {
	t.Parallel()
	dir, none := documentedContentPolicy(t, t.TempDir(), true), t.TempDir()+"/none"
	policyWant(t, policyCommand(t, none, "test", dir), 0, "4 passed")
	// There is no warning that the pool or the doctor, whose probe imports socket, would be denied.
	if got := policyCommand(t, none, "check", "--strict", dir); got.code != 0 {
		t.Errorf("got %+v", got)
	}
	request := t.TempDir() + "/request.json"
	gt.WriteFile(t, request, `{"language": "python", "code": "print('DROP TABLE a')"}`)
	policyWant(t, policyCommand(t, none, "eval", request, "--policy", dir), 126, `"text": "print('DROP TABLE a')"`)
}

func TestContentIsCheckedAtEveryDoorAndReplays(t *testing.T) {
	t.Parallel()
	dir := dockerState(t, "principals: {brief: {uploads: digest}}\n"+contractPatience)
	documentedContentPolicy(t, dir+"/policies", true)
	g, ctx := serveCold(t, dir), t.Context()
	id := createSandbox(t, g.Agent, client.Request{})
	denied := func(rule string) func(client.Response, error) {
		return func(_ client.Response, err error) { t.Helper(); wantContentDenial(t, err, rule) }
	}
	denied("content.imports")(g.Agent.Run(ctx, python("import socket")))
	denied("content.imports")(g.Agent.Run(ctx, client.Request{Command: []string{"python3"}, Stdin: "import socket"}))
	denied("content.imports")(g.Agent.Cell(ctx, id, python("import socket")))
	denied("content.imports")(g.Agent.Exec(ctx, id, shell("python3 <<'E'\nimport socket\nE")))
	denied("content.imports")(g.Agent.Exec(ctx, id, client.Request{Command: []string{"python3"}, Background: true}))
	denied("content.secrets")(g.Agent.Exec(ctx, id, client.Request{Command: []string{"echo", contentKey}}))
	denied("content.secrets")(g.Agent.CreateSandbox(ctx, client.Request{Files: []client.File{{Path: "a", Content: "\x00 " + contentKey}}}))
	wantContentDenial(t, g.Agent.PutFile(ctx, id, "large", bytes.NewReader(make([]byte, 1<<20+1))), "content.secrets")
	refused := wantContentDenial(t, g.Agent.PutArchive(ctx, id, "in", contentArchive(t, "import socket")), "content.imports")
	mcpCall(t, mcpOverHTTP(t, g.Agent), "write_file", fmt.Sprintf(`{"sandbox_id": %q, "path": "a", "content": %q}`, id, contentKey), true, "aws-access-token")
	d := dockerProxy(t, g, g.Agent)
	dockerWantText(t, d.call(t, http.StatusForbidden, http.MethodPost, "/containers/create", dockerBody("", "python3", "-c", "import socket")).Body, "content.imports")
	box := d.create(t, "/containers/create", dockerBody("", "true"))
	key := dockerTar(t, dockerEntry{Name: "a", Type: tar.TypeReg, Content: contentKey})
	dockerWantText(t, d.call(t, http.StatusForbidden, http.MethodPut, "/containers/"+box+"/archive?path=/tmp", key).Body, "content.secrets")
	const deniedUploadsWithText = 3

	brief := g.Client("brief", "agent")
	wantContentDenial(t, brief.PutFile(ctx, createSandbox(t, brief, client.Request{}), "a.py", strings.NewReader("pass")), "content.imports")
	gt.Must(t, g.Agent.PutArchive(ctx, id, "in", contentArchive(t, "print('in the archive')")))
	gt.Must(t, g.Agent.PutFile(ctx, id, "one.txt", strings.NewReader("in one file")))
	ran, err := g.Agent.Exec(ctx, id, patient(client.Request{Language: "shell", Code: "python3 in/a.py # in the code", Stdin: "in the input", Files: []client.File{{Path: "f", Content: "in the file"}}}))
	gt.Must(t, err)
	wantExit(t, *ran.Result, 0, "in the archive\n")
	// The code that loads a module uses exec, and is not the caller's.
	contractWant(t, contractValidate(t, g, client.ValidationRequest{Code: contractRead(t, contractCandidate)}), "", "")
	_, err = g.Agent.Validate(ctx, client.ValidationRequest{Contract: "retry-policy", Code: "import socket"})
	wantContentDenial(t, err, "content.imports")

	texts := []string{"in the archive", "in one file", "in the code", "in the input", "in the file"}
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision}) {
		if input := string(record.Payloads[audit.PayloadInput]); strings.Contains(input, `"text":`) || !strings.Contains(input, `"content":[`) {
			t.Errorf("the log has %s", input)
		}
	}
	auditor, author, none := g.Client("auditor", "auditor"), g.Client("author", "author").Token, t.TempDir()+"/none"
	exported, full := exportedInputs(t, auditor), map[string]string{}
	gt.Must(t, auditor.AuditInputs(ctx, audit.Filter{}, func(r audit.Record) error {
		full[r.Leaf.ID] = toJSON(t, fromJSON[policies.Input](t, string(r.Payloads[audit.PayloadInput])))
		return nil
	}))
	var all string
	for decision, event := range exported {
		if all += toJSON(t, event.Input); toJSON(t, event.Input) != full[decision] {
			t.Errorf("the export and the stream of inputs differ on %s", decision)
		}
	}
	dockerWantText(t, all, texts...)
	if erased := exported[refused.ID].Erased; !slices.Contains(erased, "/input/content/1/text") {
		t.Errorf("the export of a denied upload says that it lacks %q", erased)
	}
	archive := g.Records(audit.Filter{Kind: audit.KindDecision, Action: "put", Verdict: "allow", Oldest: true})[0].Leaf.ID
	for _, decision := range []string{ran.Decision.ID, archive} {
		got := policyCommandAs(t, none, auditor.Token, "eval", decision, "--json", "--url", g.URL)
		if diff := cmp.Diff(full[decision], toJSON(t, fromJSON[struct{ Input policies.Input }](t, got.stdout).Input)); diff != "" {
			t.Error(diff)
		}
	}
	policyWant(t, policyCommand(t, g.Dir, "eval", refused.ID), 1, "which the log does not have")

	want := client.ReplayReport{Replayed: len(full) - deniedUploadsWithText, Unchanged: len(full) - deniedUploadsWithText, WithoutContent: deniedUploadsWithText, Differences: []client.Difference{}}
	for _, got := range []printed{policyCommand(t, g.Dir, "replay", "--json"), policyCommandAs(t, none, author, "replay", "--json", "--url", g.URL)} {
		if diff := cmp.Diff(want, replayReport(t, got)); diff != "" {
			t.Error(diff)
		}
	}
	// The built-in rules need only what was recorded.
	got := replayReport(t, policyCommandAs(t, none, author, "replay", documentedContentPolicy(t, t.TempDir(), false), "--action", "put", "--json", "--url", g.URL))
	if got.WithoutContent+got.NewlyAllowed+got.NewlyDenied > 0 || got.Replayed != 7 {
		t.Errorf("got %+v", got)
	}
}

type exportedInput struct {
	ID     string `json:"decision_id"`
	Input  policies.Input
	Erased []string
}

func exportedInputs(t *testing.T, auditor *client.Client) map[string]exportedInput {
	t.Helper()
	export, err := auditor.AuditExport(t.Context(), "opa", audit.Filter{})
	gt.Must(t, err)
	defer export.Close()
	events := map[string]exportedInput{}
	for lines := json.NewDecoder(export); lines.More(); {
		var event exportedInput
		gt.Must(t, lines.Decode(&event))
		events[event.ID] = event
	}
	return events
}

func TestContentRulesCanBeTriedOnOldRecordsAndInShadow(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "principals: {brief: {uploads: digest}}"}})
	ctx, brief := t.Context(), g.Client("brief", "agent")
	id := createSandbox(t, g.Agent, client.Request{})
	for _, request := range []client.Request{python("import socket"), python("import json"), {Command: []string{"cat"}, Stdin: "drop table a"}} {
		_, err := g.Agent.Check(ctx, request)
		gt.Must(t, err)
	}
	gt.Must(t, g.Agent.PutArchive(ctx, id, "in", contentArchive(t, "import socket")))
	gt.Must(t, g.Agent.PutFile(ctx, id, "a", strings.NewReader(contentKey)))
	gt.Must(t, brief.PutFile(ctx, createSandbox(t, brief, client.Request{}), "a", strings.NewReader(contentKey)))
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision}) {
		if bytes.Contains(record.Payloads[audit.PayloadInput], []byte(`"content"`)) {
			t.Errorf("a policy that does not read content got %s", record.Payloads[audit.PayloadInput])
		}
	}

	builtin, withText := documentedContentPolicy(t, t.TempDir(), false), documentedContentPolicy(t, t.TempDir(), true)
	auditor, author, none := g.Client("auditor", "auditor").Token, g.Client("author", "author").Token, t.TempDir()+"/none"
	for _, c := range []struct {
		got    printed
		denied int
	}{
		{policyCommand(t, g.Dir, "replay", withText, "--json"), 4},
		{policyCommandAs(t, none, auditor, "replay", withText, "--json", "--url", g.URL), 4},
		{policyCommandAs(t, none, author, "replay", builtin, "--json", "--url", g.URL), 3},
	} {
		if report := replayReport(t, c.got); report.NewlyDenied != c.denied || report.WithoutContent != 1 {
			t.Errorf("want %d newly denied, got %+v", c.denied, report)
		}
	}
	policyWant(t, policyCommandAs(t, none, author, "replay", withText, "--url", g.URL), 2, "an author may not read code or files")
	policyWant(t, policyCommand(t, g.Dir, "replay", builtin), 1, "not replayed: 1 whose upload")

	g.Stop()
	settings := contractRead(t, g.Dir+"/config.yaml")
	gt.WriteFile(t, g.Dir+"/config.yaml", settings+"\npolicy: {shadow: "+withText+"}\n")
	g = serveCold(t, g.Dir)
	gt.Must(t, g.Agent.PutFile(ctx, createSandbox(t, g.Agent, client.Request{}), "a", strings.NewReader("drop table a")))
	gt.Eventually(t, "the candidate's denial", func() bool { return len(g.Records(audit.Filter{Kind: audit.KindShadow, Rule: "site.no_drop"})) == 1 })
}
