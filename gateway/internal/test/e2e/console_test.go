package e2e

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// visitor asks the console for pages as a browser would, but follows no redirect.
type visitor struct {
	t      *testing.T
	g      *gt.Gateway
	cookie string
}

func (v *visitor) get(path string) gt.Answer {
	v.t.Helper()
	return v.g.Do("", http.MethodGet, path, "", "Cookie", v.cookie)
}

func (v *visitor) submit(path string, form url.Values, headers ...string) gt.Answer {
	v.t.Helper()
	return v.g.Do("", http.MethodPost, path, form.Encode(), append(headers, "Cookie", v.cookie, "Content-Type", "application/x-www-form-urlencoded")...)
}

// page returns a page that must open, with its entities decoded.
func (v *visitor) page(path string) string {
	v.t.Helper()
	answer := v.get(path)
	if answer.Status != http.StatusOK {
		v.t.Fatalf("%s: %d %s", path, answer.Status, answer.Body)
	}
	return html.UnescapeString(answer.Body)
}

func signIn(t *testing.T, g *gt.Gateway, token string) *visitor {
	t.Helper()
	v := &visitor{t: t, g: g}
	answer := v.submit("/console/sign-in", url.Values{"token": {token}})
	cookie, err := http.ParseSetCookie(answer.Header.Get("Set-Cookie"))
	gt.Must(t, err)
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Path != "/console" || strings.Contains(cookie.Value, token) {
		t.Errorf("an unsafe cookie: %v", cookie)
	}
	v.cookie = cookie.Name + "=" + cookie.Value
	return v
}

func wantSignInFirst(t *testing.T, answer gt.Answer) {
	t.Helper()
	if answer.Status != http.StatusSeeOther || !strings.HasPrefix(answer.Header.Get("Location"), "/console/sign-in?") {
		t.Errorf("want to be sent to sign in, got %d %.300s", answer.Status, answer.Body)
	}
}

func TestConsoleOpensOnlyToReadersWithALiveSession(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	decision, err := g.Agent.Check(t.Context(), python("print(1)"))
	gt.Must(t, err)
	stranger := &visitor{t: t, g: g}
	for _, path := range []string{"", "/records", "/records/" + decision.ID, "/records/" + decision.ID + "/receipt", "/policies", "/policies/" + decision.Policy} {
		wantSignInFirst(t, stranger.get("/console"+path))
		wantSignInFirst(t, g.Do(g.Agent.Token, http.MethodGet, "/console"+path, "", "Cookie", "sallyport_console="+g.Agent.Token))
	}

	auditor := g.Client("auditor", "auditor").Token
	for name, c := range map[string]struct {
		token, site string
		status      int
	}{
		"an agent":       {g.Agent.Token, "same-origin", http.StatusForbidden},
		"a wrong token":  {"wrong", "same-origin", http.StatusUnauthorized},
		"no token":       {"", "same-origin", http.StatusUnauthorized},
		"another site":   {auditor, "cross-site", http.StatusForbidden},
		"a sibling site": {auditor, "same-site", http.StatusForbidden},
	} {
		answer := stranger.submit("/console/sign-in", url.Values{"token": {c.token}}, "Sec-Fetch-Site", c.site)
		if answer.Status != c.status || answer.Header.Get("Set-Cookie") != "" {
			t.Errorf("%s: got %d with the cookie %q, want %d and none", name, answer.Status, answer.Header.Get("Set-Cookie"), c.status)
		}
	}

	for next, want := range map[string]string{
		"/console/records?verdict=deny": "/console/records?verdict=deny", "//elsewhere.test/console/x": "/console/x",
		"https://elsewhere.test": "/console", "/console/../v1/tokens": "/console", `/console/\elsewhere.test`: "/console",
	} {
		if got := stranger.submit("/console/sign-in", url.Values{"token": {auditor}, "next": {next}}).Header.Get("Location"); got != want {
			t.Errorf("signing in for %q leads to %q, want %q", next, got, want)
		}
	}

	leaver, revoked := signIn(t, g, auditor), signIn(t, g, auditor)
	header := leaver.get("/console").Header
	if !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'; style-src 'self';") || header.Get("Cache-Control") != "no-store" {
		t.Errorf("the overview's headers are %v", header)
	}
	leaver.submit("/console/sign-out", nil)
	wantSignInFirst(t, leaver.get("/console"))
	revoked.page("/console")
	if out := sallyport(t, g, "", "token", "revoke", "auditor"); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	wantSignInFirst(t, revoked.get("/console"))
}

func TestConsoleShowsEachRoleWhatItMayRead(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	request := patient(python("print('OUTPUT' + '-MARK') # CODE-MARK"))
	request.Stdin, request.Env = "STDIN-MARK", map[string]string{"NAME_MARK": "VALUE-MARK"}
	response, err := g.Agent.Run(t.Context(), request)
	gt.Must(t, err)
	id := response.Decision.ID
	g.Outcome(id)

	shown := func(role string) string {
		page := signIn(t, g, g.Client(role, role).Token).page("/console/records/" + id)
		if !strings.Contains(page, ">holds<") {
			t.Errorf("the proof does not hold for the %s:\n%s", role, page)
		}
		var found []string
		for _, mark := range []string{"CODE-MARK", "STDIN-MARK", "OUTPUT-MARK", "NAME_MARK", "VALUE-MARK", "were erased"} {
			if strings.Contains(page, mark) {
				found = append(found, mark)
			}
		}
		return strings.Join(found, " ")
	}
	for role, want := range map[string]string{"author": "", "auditor": "CODE-MARK STDIN-MARK OUTPUT-MARK NAME_MARK"} {
		if got := shown(role); got != want {
			t.Errorf("the %s sees %q, want %q", role, got, want)
		}
		if reads := g.Records(audit.Filter{Kind: audit.KindAccess, Principal: role, Door: "console", Parent: id}); len(reads) != min(len(want), 1) {
			t.Errorf("the %s's reading left %d records", role, len(reads))
		}
	}
	_, err = g.Client("eraser", "admin").AuditErase(t.Context(), id, "a test")
	gt.Must(t, err)
	if got := shown("admin"); got != "were erased" {
		t.Errorf("after the erasure the page has %q", got)
	}
}

func TestConsoleSaysWhenOnlyTheStartOfAStreamIsShown(t *testing.T) {
	t.Parallel()
	const kept = 128 << 10
	g := gt.Start(t, gt.Options{})
	auditor := signIn(t, g, g.Client("auditor", "auditor").Token)
	for _, fill := range []byte{'x', 0xff} {
		for size, want := range map[int]int{1: 0, kept: 0, kept + 1: 2} {
			response, err := g.Agent.Run(t.Context(), patient(python(fmt.Sprintf(
				"import sys\nfor s in sys.stdout, sys.stderr: s.buffer.write(bytes([%d]) * %d)", fill, size))))
			gt.Must(t, err)
			if got := strings.Count(auditor.page("/console/records/"+response.Decision.ID), "its start is shown"); got != want {
				t.Errorf("%d bytes of %#x: %d streams are marked as cut, want %d", size, fill, got, want)
			}
		}
	}
}

func TestConsoleOpensEveryRecordAndShowsWhatAPolicyChanged(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 1})
	created, err := g.Agent.CreateSandbox(t.Context(), client.Request{})
	gt.Must(t, err)
	executed, err := g.Agent.Exec(t.Context(), created.Sandbox.ID, patient(shell("true")))
	gt.Must(t, err)
	gt.Must(t, g.Agent.PutFile(t.Context(), created.Sandbox.ID, "a.txt", strings.NewReader("a")))
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), created.Sandbox.ID))
	post(g, "/v1/runs", "{")
	post(g, "/v1/runs", `{"command": ["true"], "image": "unknown.test/image:1", "container": {"privileged": true}}`)
	gt.WriteFile(t, filepath.Join(g.Dir, "policies/data.yaml"), "defaults: {ceilings: {memory: 777MiB}}\n")
	gt.Eventually(t, "the new policy", func() bool { return len(g.Records(audit.Filter{Kind: audit.KindPolicy, Action: "activate"})) == 2 })

	v := signIn(t, g, g.Client("auditor", "auditor").Token)
	for _, record := range g.Records(audit.Filter{}) {
		if page := v.page("/console/records/" + record.Leaf.ID); !strings.Contains(page, ">holds<") {
			t.Errorf("the proof of %s does not hold:\n%s", record.Bytes, page)
		}
	}
	if !strings.Contains(v.page("/console/records/"+created.Decision.ID), executed.Decision.ID) {
		t.Error("a sandbox's page does not lead to its exec")
	}
	latest := regexp.MustCompile(`/console/policies/sha256[^"]+`).FindString(v.page("/console/policies"))
	if added := regexp.MustCompile(`class="added">[^<]*`).FindAllString(v.page(latest), -1); len(added) == 0 || !strings.Contains(strings.Join(added, ""), "memory") {
		t.Errorf("the latest revision adds %q", added)
	}
	if page := v.page("/console/records?since=soon"); !strings.Contains(page, "“From” must be a time") {
		t.Errorf("a bad filter is not explained:\n%s", page)
	}
	if answer := v.get("/console/records/nothing"); answer.Status != http.StatusNotFound {
		t.Errorf("a missing record answers %d", answer.Status)
	}
}
