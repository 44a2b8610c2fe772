//go:build interop

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestInteropApproverApprovesInChromiumAndAnotherSiteCannot(t *testing.T) {
	t.Parallel()
	const markup = `</pre><img src=x id=injected>`
	g := gt.Start(t, askOptions(""))
	request := askable("echo ran # " + markup)
	request.Env["BASH_ENV"] = "\n" + markup + "\u202e"
	id := askToRun(t, g.Agent, request).ID

	b := openBrowser(t)
	b.load(chromedp.Navigate(g.URL + "/console"))
	b.enter("token", g.Client("ann", "approver").Token)
	b.want("h1", "Waiting for approval")
	b.load(chromedp.Click(chromedp.CSS(".records a")))
	b.want("#asks", "site.careful", "it sets ASK")
	b.want("#code", "echo ran # "+markup)
	b.want("#variables", "BASH_ENV", "\n"+markup+"⟨U+202E⟩")
	if b.eval("document.querySelector('#injected')") != "null" {
		t.Error("the request's text became markup")
	}
	page, key := b.eval("location.href"), b.eval("document.querySelector('[name=key]').value")

	// A page on another port of the same host, as a sandbox's server would be, gets the cookie sent along. It even has the form's key.
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action=%q><input name="key" value=%q><button name="answer" value="approve">Win</button></form>`, page, key)
	}))
	defer other.Close()
	b.load(chromedp.Navigate(other.URL))
	b.load(chromedp.Click(chromedp.CSS("button")))
	b.want("main", "sent from another site")
	if state := auditMust(g.Agent.Approval(t.Context(), id, 0)).State; state != client.ApprovalPending {
		t.Fatalf("another site made it %s", state)
	}

	gt.Must(t, chromedp.Do(b.tab, chromedp.EmulateViewport(360, 720)))
	for _, url := range []string{strings.TrimSuffix(page, "/"+id), page} {
		b.load(chromedp.Navigate(url))
		if width := b.eval("document.documentElement.scrollWidth"); width != "360" {
			t.Errorf("on a screen 360 wide, %s is %s wide", url, width)
		}
	}
	gt.Must(t, chromedp.Do(b.tab, chromedp.SendKeys(chromedp.CSS("[name=reason]"), "it only prints")))
	b.load(chromedp.Click(chromedp.CSS("button[value=approve]")))
	b.want("#state", "approved")
	b.want("#answer", "ann: it only prints")
	wantExit(t, mustRun(t, g.Agent, request), 0, "ran\n")
}
