//go:build interop

package e2e

import (
	"database/sql"
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// consoleTab is a browser that is signed in to one gateway.
type consoleTab struct {
	browser
	g     *gt.Gateway
	token string
}

func openConsole(t *testing.T, g *gt.Gateway) consoleTab {
	t.Helper()
	c := consoleTab{openBrowser(t), g, g.Client("auditor", "auditor").Token}
	c.visit("")
	c.enter("token", c.token)
	return c
}

func (c consoleTab) visit(path string) {
	c.t.Helper()
	c.load(chromedp.Navigate(c.g.URL + "/console" + path))
}

// follow opens the first link that has this text.
func (c consoleTab) follow(within, text string) {
	c.t.Helper()
	c.load(chromedp.Navigate(c.link(within, text)))
}

func (c consoleTab) link(within, text string) string {
	c.t.Helper()
	return c.eval(fmt.Sprintf("[...document.querySelectorAll(%q)].find(a => a.textContent.includes(%q)).href", within+" a", text))
}

// download saves what a link leads to, as the signed-in user would get it.
func (c consoleTab) download(within, text string) (path, content string) {
	c.t.Helper()
	answer := signIn(c.t, c.g, c.token).get(strings.TrimPrefix(c.link(within, text), c.g.URL))
	if answer.Status != http.StatusOK || !strings.HasPrefix(answer.Header.Get("Content-Disposition"), "attachment") {
		c.t.Fatalf("%s: %+v", text, answer)
	}
	path = filepath.Join(c.t.TempDir(), "download")
	gt.WriteFile(c.t, path, answer.Body)
	return path, answer.Body
}

// rows returns the text that is seen of each element, on one line.
func (c consoleTab) rows(selector string) []string {
	c.t.Helper()
	return fromJSON[[]string](c.t, c.eval(fmt.Sprintf(`JSON.stringify([...document.querySelectorAll(%q)].map(e => e.innerText.replace(/\s+/g, " ").trim()))`, selector)))
}

// wantRows takes, for each row, the pieces that it must have, with "|" between them.
func (c consoleTab) wantRows(selector string, want ...string) {
	c.t.Helper()
	got := c.rows(selector)
	if len(got) != len(want) {
		c.t.Fatalf("%s has %d rows, want %d:\n%s", selector, len(got), len(want), strings.Join(got, "\n"))
	}
	for i, row := range want {
		dockerWantText(c.t, got[i]+" ", strings.Split(strings.ReplaceAll(row, "exited 0", "exited 0 "), "|")...)
	}
}

// fits checks the page on a wide screen and on a narrow one. With SALLYPORT_SCREENSHOTS set to a folder, it saves both there.
func (c consoleTab) fits(name string) {
	c.t.Helper()
	for _, width := range []int64{360, 1280} {
		gt.Must(c.t, chromedp.Do(c.tab, chromedp.EmulateViewport(width, 800)))
		if got := c.eval("document.documentElement.scrollWidth"); got != fmt.Sprint(width) {
			c.t.Errorf("on a screen %d wide, %s is %s wide", width, name, got)
		}
		if dir := os.Getenv("SALLYPORT_SCREENSHOTS"); dir != "" {
			gt.WriteFile(c.t, fmt.Sprintf("%s/%s-%d.png", dir, name, width), string(auditMust(chromedp.Run(c.tab, chromedp.FullScreenshot(100)))))
		}
	}
}

func TestInteropConsoleFollowsATaskThroughEveryDoor(t *testing.T) {
	t.Parallel()
	site := egressServe(t, func(http.ResponseWriter, *http.Request) {})
	dir := dockerStateWith(t, egressConfig, site.policy("127.0.0.1/32")["policies/data.yaml"]+"\n"+dockerWorkspaceData)
	gt.WriteFile(t, dir+"/policies/careful.rego", askRule)
	g := serveCold(t, dir)
	coder := withTags(workspaceUser(t, g, "coder"), "task=fix-login", "user=ada")
	request, fetch := smallWorkspace(), site.program(`fetch("http://PLAIN/")`)
	request.Egress, fetch.Egress, fetch.Profile = fetch.Egress, nil, ""
	b := newBox(t, coder, request)
	gt.Must(t, coder.PutFile(t.Context(), b.id, "login.py", strings.NewReader("print('hi')\n")))
	b.exec(patient(client.Request{Command: []string{"python3", "login.py"}}))
	b.exec(patient(shell("echo fixed >> login.py\nexit 3")))
	b.exec(fetch)
	_, err := b.Exec(t.Context(), b.id, askable("mv ca.pem /root"))
	approve(t, g.Client("ann", "approver"), wantAsked(t, err, client.ApprovalPending).ID)
	b.exec(askable("mv ca.pem /root"))
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	g.Outcome(b.id)
	mcpCall(t, mcpOverHTTP(t, coder), "run_code", `{"command": ["echo", "by MCP"], "profile": "default", "tags": {"task": "fix-login"}, "limits": {"timeout": "2m"}}`, false)
	dockerProxy(t, g, withTags(g.Agent, "task=fix-login")).must(t, "run", "--rm", dockerImage, "echo", "by Docker")
	byE2B := e2bCreate(t, g, g.Agent.Token, `{"metadata": {"task": "fix-login"}}`)
	byE2B.prints("echo by E2B", "by E2B\n")
	wantAnswer(t, byE2B.call(http.MethodPost, "/filesystem.Filesystem/ListDir", `{"path": "/tmp"}`), http.StatusOK, "")
	gt.Eventually(t, "the command's outcome", func() bool { return len(g.Records(audit.Filter{Kind: audit.KindOutcome, Door: "e2b"})) == 2 })
	mustRun(t, g.Agent, patient(python("print('another task')")))

	c := openConsole(t, g)
	c.visit("/records/" + b.id)
	inSandbox := []string{
		"Upload|/workspace/login.py|done", "Command|python3 login.py|exited 0", "Command|echo fixed >> login.py ⏎ exit 3|exited 3", "Command|python: import socket|exited 0",
		"Connection|" + site.plain, "Command|mv ca.pem /root|asked|site.careful", "Approval|by ann|approved", "Command|mv ca.pem /root|exited 0|with approval",
	}
	c.wantRows(".event", append(inSandbox, "End|deleted")...)
	c.want(".changes", "/workspace/login.py", "/root/ca.pem")
	if outcome := c.text("#outcome"); strings.ContainsAny(outcome, `{"`) || !strings.Contains(outcome, "added: ") {
		t.Errorf("the outcome is shown as %s", outcome)
	}
	c.fits("sandbox")
	c.follow("#tags", "task=fix-login")
	c.wantRows(".event", append(append([]string{"Sandbox|deleted"}, inSandbox...),
		"Run|echo by MCP|exited 0", "Sandbox", "Command|echo by Docker|exited 0", "Sandbox|in progress", "Command|echo by E2B|exited 0", "Files|list /tmp|done")...)
	c.want(".changes", "/workspace/login.py")
	c.fits("timeline")

	c.visit("/records")
	c.enter("tag", "task=fix-login")
	c.want("#total", "14 decisions")
	c.want(".records", "rest", "mcp", "docker", "e2b", "internal")
	c.fits("list")
	if _, saved := c.download(".links", "CSV"); len(auditMust(csv.NewReader(strings.NewReader(saved)).ReadAll())) != 1+14 {
		t.Errorf("the CSV is %s", saved)
	}
	evidence, _ := c.download(".links", "evidence")
	outsider(t, g).want("sallyport audit verify --key log.pub --replay "+evidence, 0, "a selection", "replayed 14:")

	c.enter("contains", "by Docker")
	c.wantRows(".records tbody tr", "start|in command", "create|in command")
	c.want("#progress", "Searched")
	c.fits("search")
	c.follow(".records", ":")
	evidence, _ = c.download("#proof", "download the evidence")
	outsider(t, g).want("sallyport audit verify --key log.pub "+evidence+"; sallyport audit show "+c.text("h1 + p")+" "+evidence, 0, "  | by Docker")
}

func TestInteropConsoleShowsOutputAsTextAndFoldsIt(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	c := openConsole(t, g)
	for code, want := range map[string]string{
		`b"caf\xe9 au lait\n"`: "caf⟨E9⟩ au lait", `b"line\n" * 41000`: "line", `b"x" * 205000`: "xxx",
	} {
		response := auditMust(g.Agent.Run(t.Context(), patient(python("import sys; sys.stdout.buffer.write("+code+")"))))
		g.Outcome(response.Decision.ID)
		c.visit("/records/" + response.Decision.ID)
		c.want("#stdout pre", want)
		if _, saved := c.download("#outcome", "Download"); saved != string(auditMust(client.Decode(response.Result.Stdout, response.Result.StdoutEncoding))) {
			t.Errorf("the download of %s has %d bytes", code, len(saved))
		}
		c.fits("output-" + want[:3])
		for range 2 {
			if c.eval("document.documentElement.scrollHeight < 3500") != "true" {
				t.Errorf("with %s the page is %s px tall", code, c.eval("document.documentElement.scrollHeight"))
			}
			c.eval("document.querySelector('#stdout details')?.toggleAttribute('open')")
		}
	}
}

func TestInteropConsoleListsAndCountsTrafficOnBothSidesOfMidnight(t *testing.T) {
	t.Parallel()
	// "today" must not become yesterday while this runs.
	if wait := time.Until(time.Now().UTC().Truncate(24 * time.Hour).Add(24 * time.Hour)); wait < 3*time.Minute {
		time.Sleep(wait)
	}
	dir, midnight := gt.NewState(t, gt.Options{}), time.Now().UTC().Truncate(24*time.Hour)
	l := ledgertest.Open(t, ledger.Options{StateDir: dir})
	at := func(e ledger.Entry, when time.Time, task string) {
		e.Leaf.Time, e.Leaf.Executes = when, false
		ledgertest.Append(t, l, ledgertest.Tagged(e, "task="+task))
	}
	for i := range 260 {
		at(ledgertest.Run("busy", fmt.Sprint("step(", i, ")")), midnight.Add(time.Duration(i-130)*time.Microsecond), "night")
	}
	for i := range 10 {
		for range i + 1 {
			at(ledgertest.Denial(fmt.Sprint("user-", i), fmt.Sprint("site.rule_", i)), midnight, "other")
		}
	}
	at(ledgertest.Denial("user-0", "network.none"), midnight.Add(-time.Second), "other")
	gt.Must(t, l.Close())
	c := openConsole(t, serveCold(t, dir))

	c.want("[aria-current=true]", "24 hours")
	c.want("#range", time.Now().UTC().Truncate(30*time.Minute).Add(30*time.Minute-24*time.Hour).Format(time.DateOnly), "UTC")
	c.follow(".switch", "7 days")
	c.want(".figures", "260allowed", "56denied")
	if top := c.rows("#principals tbody tr"); len(top) != 8 || top[0] != "user-9 10 0" {
		t.Errorf("the principals are %q", top)
	}
	c.fits("overview")
	c.follow("#principals", "Show all 11")
	if all := c.rows("#principals tbody tr"); len(all) != 11 || all[10] != "busy 0 260" || len(c.rows("#rules tbody tr")) != 11 {
		t.Errorf("the principals are %q", all)
	}
	c.follow("#rules td.number", "10")
	c.want("#total", "10 decisions")

	for query, total := range map[string]string{"since=Today": "185", "until=today": "131", "since=yesterday&until=now": "316"} {
		c.visit("/records?" + query)
		c.want("#total", total+" decisions", "newest first")
	}
	c.visit("/records?principal=busy")
	c.want(".records tbody tr", "step(259)")
	c.eval("document.querySelector('[name=order]').value = 'oldest'")
	c.enter("tag", "task=night")
	c.want(".records tbody tr", "step(0)")
	c.follow(".links", "Newer")
	c.want(".records tbody tr", "step(50)")
	c.follow(".links", "Timeline")
	c.wantRows(".timeline .day", midnight.AddDate(0, 0, -1).Format("2 January"), midnight.Format("2 January"))
	c.follow("#timeline", "Later")
	if later := c.rows(".event"); len(later) != 60 || !strings.Contains(later[0], "step(200)") {
		t.Errorf("the timeline goes on with %q", later)
	}

	c.visit("/records")
	c.want("#rules [value='network.none']", "No network")
	c.enter("rule", "No Network")
	c.want("#rule", "network.none", "only its own loopback")
	c.want("#total", "1 decision")
	c.visit("/records?rule=limits")
	c.want("#similar", "limits.pids", "limits.cpus")
	c.fits("similar")
	for field, label := range map[string]string{"since": "“From” must be a time", "until": "“Before” must be a time", "image": "“Image” must be", "tag": "“Tag” is not valid"} {
		c.visit("/records")
		c.enter(field, "soon")
		if c.want("[role=alert]", label); c.eval("document.querySelector('[aria-invalid]').name") != field {
			t.Errorf("another field than %s is marked", field)
		}
	}
}

func TestInteropConsoleSaysWhatARevisionChangedAndThenDenied(t *testing.T) {
	t.Parallel()
	rule := func(name, word string) string {
		return fmt.Sprintf("# METADATA\n# title: No %s\npackage sallyport.site.%[1]s\n\ndeny contains \"no\" if %q in input.spec.program.args\n", name, word)
	}
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/old.rego": rule("old", "a"), "policies/edited.rego": rule("edited", "b"), "policies/same.rego": rule("same", "c")}})
	check := func(args ...string) { auditMust(g.Agent.Check(t.Context(), client.Request{Command: args})) }
	check("a")
	g.Stop()
	gt.Must(t, os.Remove(g.Dir+"/policies/old.rego"))
	for name, text := range map[string]string{"edited.rego": rule("edited", "d"), "new.rego": rule("new", "e"), "data.yaml": "modes: {command.pipe_to_shell: warn}"} {
		gt.WriteFile(t, g.Dir+"/policies/"+name, text)
	}
	serveCold(t, g.Dir).Stop()
	g = serveCold(t, g.Dir)
	check("e")
	check("d", "e")

	c := openConsole(t, g)
	c.follow("header", "Policy")
	if rows := c.rows(".records tbody tr"); !strings.Contains(rows[0], "added site.new") || strings.Contains(rows[1], "site.new") {
		t.Errorf("the revisions are %q", rows)
	}
	c.want("#reloads", "that changed nothing")
	c.fits("revisions")
	c.follow(".records td:nth-child(3)", "")
	c.want("#loaded", "In force from", g.Records(audit.Filter{Kind: audit.KindPolicy})[1].Leaf.Time.Format(time.DateTime))
	c.wantRows("#rules tbody tr", "changed|command.pipe_to_shell|off → warn|nothing", "changed|site.edited|1 request", "added|site.new|No new|2 requests", "removed|site.old|1 request|before")
	c.fits("revision")
	c.follow("#rules", "2 requests")
	c.wantRows(".records tbody tr", "d e|denied", "site.new")
}

func TestInteropConsoleSaysWhatWentWrong(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	good, bad := auditDenial(t, g.Agent).ID, auditDenial(t, g.Agent).ID
	c := openConsole(t, g)
	c.visit("/recrods")
	c.want("main", "No such page", "/console/recrods")
	c.fits("no-page")

	c.visit("/sign-in")
	brief := auditMust(g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: "brief", Role: "auditor", TTL: "15s"}))
	c.enter("token", brief.Secret)
	gt.Eventually(t, "the token to expire", func() bool { return g.Do(brief.Secret, "GET", "/v1/me", "").Status == http.StatusUnauthorized })
	c.visit("/records/" + good)
	c.want("[role=alert]", "its token has expired")
	c.fits("ended")
	c.enter("token", c.token)
	c.want("h1 + p", good)

	g.Stop()
	gt.WriteFile(t, g.Dir+"/config.yaml", "audit: {min_free: 1000000GiB}")
	c.g = serveCold(t, g.Dir)
	c.visit("")
	c.want("[role=alert]", "Your session has ended", "restarts")
	c.enter("token", c.token)
	c.want("[role=alert]", "cannot be written")
	c.fits("unwritable")
	c.visit("/records")
	c.want("[role=alert]", "cannot be written, so commands are not shown")
	c.wantRows(".records tbody tr", "denied", "denied")
	c.visit("/records/" + good)
	c.want("h1", "Log cannot be written")

	c.g.Stop()
	gt.WriteFile(t, g.Dir+"/config.yaml", "")
	c.g = serveCold(t, g.Dir)
	db := auditMust(sql.Open("sqlite", filepath.Join(g.Dir, ledger.DatabaseFile)+"?_pragma=busy_timeout(60000)"))
	defer db.Close()
	auditMust(db.Exec("UPDATE payloads SET body = (SELECT body FROM payloads JOIN records USING (seq) WHERE id = ?) WHERE seq = (SELECT seq FROM records WHERE id = ?)", good, bad))
	c.visit("/records")
	c.enter("token", c.token)
	c.want("[role=alert]", "does not verify")
	c.wantRows(".records tbody tr", "denied", "denied")
	c.fits("damaged")
	c.visit("/records/" + bad)
	c.want("main", "Log does not verify", "audit verify")
	auditMust(db.Exec("UPDATE records SET leaf = CAST(replace(CAST(leaf AS TEXT), 'deny', 'allow') AS BLOB) WHERE id = ?", bad))
	c.visit("")
	c.want("[role=alert]", "does not verify")
}
