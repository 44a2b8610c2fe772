package e2e

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestApprovalFormWorksOnlyFromItsOwnPageAndSession(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	request := askable("true")
	request.Files = []client.File{{Path: "long", Content: strings.Repeat(" ", 300<<10) + "the very end"}}
	request.Stdin, request.StdinEncoding = client.Encode([]byte("rm -r . # \xff"))
	id := askToRun(t, g.Agent, request).ID
	path := "/console/approvals/" + id
	ann, bob := signIn(t, g, g.Client("ann", "approver").Token), signIn(t, g, g.Client("bob", "approver").Token)
	form := func(v *visitor) url.Values {
		return url.Values{"key": regexp.MustCompile(`name="key" value="(\w+)"`).FindStringSubmatch(v.page(path))[1:], "answer": {"approve"}}
	}
	if !strings.Contains(ann.page(path), "the very end") {
		t.Error("the page cuts a long file short")
	}
	asAnn := gt.Gateway{Dir: g.Dir, URL: g.URL, Agent: g.Client("ann", "approver")}
	if !strings.Contains(ann.page(path), "rm -r . # ⟨FF⟩") || !strings.Contains(sallyport(t, &asAnn, "", "approval", "show", id).stdout, `rm -r . # \xff`) {
		t.Error("a byte that is not UTF-8 hides a script")
	}
	if policy := ann.get(path).Header.Get("Content-Security-Policy"); !strings.Contains(policy, "frame-ancestors 'none'") {
		t.Errorf("the page can be framed: %q", policy)
	}
	auditor := signIn(t, g, g.Client("aud", "auditor").Token)
	for name, answer := range map[string]gt.Answer{
		"no key":                  ann.submit(path, url.Values{"answer": {"approve"}}),
		"another session's key":   ann.submit(path, form(bob)),
		"the key in the URL":      ann.submit(path+"?"+form(ann).Encode(), nil),
		"another site":            ann.submit(path, form(ann), "Sec-Fetch-Site", "cross-site"),
		"another port":            ann.submit(path, form(ann), "Sec-Fetch-Site", "same-site"),
		"another origin":          ann.submit(path, form(ann), "Origin", "http://127.0.0.1:1"),
		"an auditor's list":       auditor.get("/console/approvals"),
		"an auditor's look":       auditor.get(path),
		"an approver's look into": ann.get("/console/records"),
	} {
		if answer.Status != http.StatusForbidden {
			t.Errorf("%s: got %d", name, answer.Status)
		}
	}
	wantSignInFirst(t, (&visitor{t: t, g: g}).submit(path, form(ann)))
	ann.page(path + "?" + form(ann).Encode())
	if state := auditMust(g.Agent.Approval(t.Context(), id, 0)).State; state != client.ApprovalPending {
		t.Fatalf("it is %s", state)
	}
	answer := ann.submit(path, form(ann), "Sec-Fetch-Site", "same-origin")
	if got := auditMust(g.Agent.Approval(t.Context(), id, 0)); answer.Status != http.StatusSeeOther || got.State != client.ApprovalApproved || got.Approver != "ann" {
		t.Errorf("got %d and %+v", answer.Status, got)
	}
}
