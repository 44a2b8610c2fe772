//go:build interop

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// browser is a tab of a real Chromium.
type browser struct {
	t   *testing.T
	tab context.Context
}

func openBrowser(t *testing.T) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return browser{t, ctx}
}

// load does something that leads to another page, and waits for that page.
func (b browser) load(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.tab, action)
	gt.Must(b.t, err)
}

// eval returns the value of a JavaScript expression, as text.
func (b browser) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+expression+")"))
	gt.Must(b.t, err)
	return text
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("document.querySelector(%q)?.textContent", selector))
}

func (b browser) want(selector string, parts ...string) {
	b.t.Helper()
	text := b.text(selector)
	for _, part := range parts {
		if !strings.Contains(text, part) {
			b.t.Errorf("%s lacks %q:\n%.2000s", selector, part, text)
		}
	}
}

// enter types into a field and submits its form from the keyboard.
func (b browser) enter(field, text string) {
	b.t.Helper()
	b.load(chromedp.SendKeys(chromedp.CSS("[name="+field+"]"), text+kb.Enter))
}

func TestInteropAuditorFindsADecisionAndChecksItsProofInChromium(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	mustRun(t, g.Agent, patient(python("print(1)")))
	request := python("print('out')")
	request.Container.Network = new("bridge")
	_, err := g.Agent.Run(t.Context(), request)
	denied := gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision

	b := openBrowser(t)
	b.load(chromedp.Navigate(g.URL + "/console/records/" + denied.ID))
	b.enter("token", g.Agent.Token)
	b.want("[role=alert]", "the agent role does not open the console")
	b.load(chromedp.Navigate(g.URL + "/console"))
	b.want("h1", "Sign in")
	b.enter("token", g.Client("auditor", "auditor").Token)
	b.want(".figures", "1allowed", "1denied")
	if cookies := b.eval("document.cookie"); cookies != "" {
		t.Errorf("a script could read the cookie %q", cookies)
	}

	const rows = "document.querySelectorAll('.records tbody tr').length"
	b.load(chromedp.Click(chromedp.CSS("nav a[href='/console/records']")))
	all := b.eval(rows)
	b.enter("rule", "network.none")
	if filtered, query := b.eval(rows), b.eval("location.search"); all != "2" || filtered != "1" || query != "?rule=network.none" {
		t.Errorf("%s rows became %s, at %q", all, filtered, query)
	}
	b.load(chromedp.SendKeys(chromedp.CSS(".records a"), kb.Enter))
	b.want("h1", "denied")
	b.want("#violations", "network.none", denied.Violations[0].Message)
	b.want("#code", "print('out')")
	b.want("#image", "signature verified")
	b.want("#proof h2", "holds")

	receipt := filepath.Join(t.TempDir(), "shown.receipt")
	gt.WriteFile(t, receipt, b.text("#receipt"))
	if out := sallyport(t, g, "", "audit", "verify", "--key", filepath.Join(g.Dir, "keys/log.pub"), receipt); out.code != 0 || !strings.Contains(out.stdout, denied.ID) {
		t.Errorf("the receipt on the page does not verify: %+v", out)
	}

	gt.Must(t, chromedp.Do(b.tab, chromedp.EmulateViewport(360, 720)))
	for _, path := range []string{"", "/records", "/records/" + denied.ID, "/policies", "/policies/" + denied.Policy} {
		b.load(chromedp.Navigate(g.URL + "/console" + path))
		if width := b.eval("document.documentElement.scrollWidth"); width != "360" {
			t.Errorf("on a screen 360 wide, /console%s is %s wide", path, width)
		}
	}
}

func TestInteropHostileTextStaysTextInChromium(t *testing.T) {
	t.Parallel()
	const markup = `"'><img src=x id=injected><script id=injected>document.title='taken'<` + `/script>`
	const hostile, shown = markup + "\x1b[2J\u202e", markup + "⟨U+001B⟩[2J⟨U+202E⟩"
	g := gt.Start(t, gt.Options{Files: map[string]string{
		"policies/echo.rego": "package sallyport.site.echo\n\n# " + markup + "\n" +
			`deny contains {"rule": "site.echo", "message": concat(" ", input.spec.program.args)} if "refuse" in input.spec.program.args`,
		"policies/data.yaml": fmt.Sprintf("exceptions: [{id: E-1, rule: limits.pids, principal: mallory, reason: %q, approver: %[1]q, expires: %s}]\n",
			markup, time.Now().AddDate(0, 0, 7).Format(time.DateOnly)),
	}})
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: "mallory", Role: "agent", Labels: map[string]string{"team": markup}})
	gt.Must(t, err)
	mallory := &client.Client{URL: g.URL, Token: token.Secret}
	request := patient(shell("cat; cat */* >&2 # " + hostile))
	request.Stdin, request.Collect, request.Limits.PIDs = hostile, []string{"*/*"}, new(int64(2000))
	request.Files = []client.File{{Path: markup, Content: hostile}}
	ran, err := mallory.Run(t.Context(), request)
	gt.Must(t, err)
	g.Outcome(ran.Decision.ID)
	denied, err := mallory.Check(t.Context(), client.Request{Command: []string{"refuse", hostile}, Container: client.Container{
		User: new(markup), Network: new(markup), CapAdd: []string{markup}, Mounts: []client.Mount{{Source: "/" + markup, Target: "/" + markup}},
	}})
	gt.Must(t, err)
	post(g, "/v1/runs", toJSON(t, map[string]string{hostile: hostile}))
	post(g, "/v1/runs", toJSON(t, client.Request{Command: []string{"true"}, Image: hostile, Profile: hostile}))

	b := openBrowser(t)
	visit := func(path string) {
		t.Helper()
		b.load(chromedp.Navigate(g.URL + "/console" + path))
		if found := b.eval("document.querySelectorAll('#injected, script').length"); found != "0" || strings.ContainsAny(b.text("body"), "\x1b\u202e") {
			t.Errorf("text became markup or control characters in /console%s", path)
		}
	}
	visit("/sign-in?next=" + markup)
	b.enter("token", g.Client("auditor", "auditor").Token)
	for _, record := range g.Records(audit.Filter{}) {
		visit("/records/" + record.Leaf.ID)
	}
	for _, path := range []string{"", "/records?kind=any", "/records?principal=" + markup + "&door=" + markup, "/records?" + markup + "=1", "/policies/" + denied.Policy} {
		visit(path)
	}
	b.want("main", markup)
	visit("/records/" + ran.Decision.ID)
	b.want("#code", shown)
	b.want("#stdout", shown)
	b.want("#violations", "Approved by "+markup)
	b.want("main dl", "team="+markup)
	visit("/records/" + denied.ID)
	b.want("#violations", shown)
	b.want("#configuration", markup)
}
