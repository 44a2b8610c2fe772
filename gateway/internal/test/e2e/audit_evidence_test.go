package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// outsider has a folder with the log's public key, and neither the state folder nor a token.
func outsider(t *testing.T, g *gt.Gateway) auditShell {
	sh := auditShell{t: t, dir: t.TempDir(), env: []string{"PATH=" + filepath.Dir(gt.Binary(t)) + ":" + os.Getenv("PATH"), "SALLYPORT_DIR=/nonexistent", "TMPDIR=" + t.TempDir()}}
	gt.WriteFile(t, sh.dir+"/log.pub", auditKey(g.Dir).String())
	return sh
}

func TestAuditEvidenceForOneTaskHoldsNothingOfAnyoneElses(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	approver := g.Client("ann", "approver")
	ids := map[string][]string{}
	// Each does the same work, in turns. The last is another task of the same principal.
	workers := map[string]*client.Client{
		"MINE": withTags(g.Agent, "task=MINE"), "TENANT-B": withTags(g.Client("TENANT-B", "agent"), "task=TENANT-B"), "NEXT-TASK": withTags(g.Agent, "task=NEXT-TASK"),
	}
	for mark, c := range workers {
		b := newBox(t, c, client.Request{Profile: "standard"})
		gt.Must(t, c.PutFile(t.Context(), b.id, mark+".txt", strings.NewReader(mark+" uploaded")))
		long := b.exec(patient(python(`print("` + mark + ` printed " * 20000)`))).Decision.ID
		request := askable("echo " + mark + " approved")
		approve(t, approver, askToRun(t, c, request).ID)
		approved := auditMust(c.Run(t.Context(), request)).Decision.ID
		ids[mark] = []string{b.id, long, approved, auditDenial(t, c).ID}
		gt.Must(t, c.DeleteSandbox(t.Context(), b.id))
		g.Outcome(b.id)
		g.Outcome(approved)
	}
	out := outsider(t, g)
	newAuditShell(t, g).want(`sallyport audit show `+ids["MINE"][1]+`
		sallyport audit export --url "$SALLYPORT_URL" --format evidence --tag task=MINE -o `+out.dir+`/task.gz
		sallyport audit export --format evidence `+ids["MINE"][0]+` -o `+out.dir+`/sandbox.gz`, 0)
	g.Stop()

	for file, records := range map[string]string{"task.gz": "6", "sandbox.gz": "3"} {
		plain := auditMust(io.ReadAll(auditMust(gzip.NewReader(bytes.NewReader(auditMust(os.ReadFile(filepath.Join(out.dir, file))))))))
		all := bytes.Clone(plain)
		auditMust(audit.ReadEvidence(bytes.NewReader(plain), audit.Trust{}, nil, func(r audit.Record) error {
			for _, payload := range r.Payloads {
				all = append(all, payload...)
			}
			return nil
		}))
		for mark, own := range ids {
			for _, text := range append(own[:2:2], mark, mark+" uploaded", mark+" printed") {
				if bytes.Contains(all, []byte(text)) != (mark == "MINE") {
					t.Errorf("%s is wrong about %q", file, text)
				}
			}
		}
		out.want("sallyport audit verify "+file+" --key log.pub --replay", 0, "verified a selection", "outcomes still to come: 0", "replayed "+records+": 0 newly denied, 0 newly allowed, 0 otherwise changed")
		gt.WriteFile(t, filepath.Join(out.dir, file+".txt"), string(plain))
	}
	mine := ids["MINE"]
	out.want("sallyport audit list task.gz", 0, mine[0], mine[2], mine[3], "shell: echo MINE approved", "exited 0", "approve")
	out.want("sallyport audit list task.gz --contains 'MINE uploaded' --tag task=MINE", 0, "MINE.txt")
	out.want("sallyport audit show "+mine[2]+" task.gz", 0, "task=MINE", "  | MINE approved")
	out.want("sallyport audit show "+mine[1]+" sandbox.gz --payload stdout | wc -c", 0, "260001")
	out.want("sallyport audit show "+ids["TENANT-B"][2]+" task.gz", 1, "no such record")
	out.want(`test -z "$(ls "$TMPDIR")"`, 0)

	plain := string(auditMust(os.ReadFile(out.dir + "/task.gz.txt")))
	for name, saved := range map[string]string{"CRLF": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"), "blank lines": "\n" + plain + "\n\n"} {
		gt.WriteFile(t, out.dir+"/saved", saved)
		out.want("sallyport audit verify saved --key log.pub # "+name, 0, "verified a selection")
	}
	edited := map[string]bool{}
	auditMust(audit.ReadEvidence(strings.NewReader(plain), audit.Trust{}, nil, func(r audit.Record) error {
		for name, payload := range r.Payloads {
			if !edited[name] && bytes.Contains(payload, []byte("MINE")) {
				edited[name] = true
				encode := base64.StdEncoding.EncodeToString
				gt.WriteFile(t, out.dir+"/edited", strings.Replace(plain, encode(payload), encode(bytes.Replace(payload, []byte("MINE"), []byte("MIME"), 1)), 1))
				out.want("sallyport audit verify edited --key log.pub", 1, `payload "`+name+`"`, "does not match")
				out.want("sallyport audit list edited", 1, "does not match")
			}
		}
		return nil
	}))
	if !edited["code"] || !edited["output"] || !edited["stdout"] || !edited["caller"] {
		t.Errorf("only %v were edited", edited)
	}
	gt.WriteFile(t, out.dir+"/other.pub", ledgertest.Trust(t, ledgertest.Open(t, ledger.Options{})).Key.String())
	out.want("sallyport audit verify task.gz --key other.pub", 1, "not one of this log's keys")
}

func TestAuditReplayOfEvidenceFindsADecisionThatPolicyDidNotMake(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	denied := g.Records(audit.Filter{ID: auditDenial(t, g.Agent).ID})[0]
	forged := ledger.Entry{Leaf: denied.Leaf, Payloads: denied.Payloads}
	forged.Leaf.ID, forged.Leaf.Verdict, forged.Leaf.Rules = ledger.NewID(), audit.VerdictAllow, nil
	forged.Payloads[audit.PayloadMessages] = []byte(`{"allow": true}`)
	ledgertest.Append(t, ledgertest.Open(t, ledger.Options{StateDir: g.Dir}), forged)
	sh := newAuditShell(t, g)
	sh.want("sallyport audit export --format evidence -o forged.gz "+forged.Leaf.ID+"; sallyport audit verify forged.gz", 0)
	sh.want("sallyport audit verify forged.gz --replay", 1, "1 newly denied", "network.none", "do not follow")
	sh.want("sallyport audit export --format evidence -o none.gz --tag task=none || ls", 0, "nothing matches")
	wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/v1/audit/export?format=evidence&id="+denied.Leaf.ID, ""), http.StatusForbidden, "role_forbidden")
}

func TestAuditSealedVariablesOpenOnlyWithThePrivateKey(t *testing.T) {
	t.Parallel()
	const hidden = "import os; print('hid' + 'den') # é\n\x1b[2J"
	key, other := auditMust(age.GenerateHybridIdentity()), auditMust(age.GenerateHybridIdentity())
	g := gt.Start(t, gt.Options{Config: "audit: {seal_to: " + key.Recipient().String() + "}"})
	request := patient(python("import os; exec(os.environ['CODE'].splitlines()[0])"))
	request.Env = map[string]string{"CODE": hidden, "EMPTY": ""}
	id := auditMust(g.Agent.Run(t.Context(), request)).Decision.ID
	g.Outcome(id)
	for _, record := range g.Records(audit.Filter{}) {
		for name, payload := range record.Payloads {
			if bytes.Contains(payload, []byte("'hid'")) {
				t.Errorf("the %s of a %s has the value", name, record.Leaf.Kind)
			}
		}
	}
	sh := newAuditShell(t, g, "ID="+id)
	gt.WriteFile(t, sh.dir+"/key", "\ufeff# created today\r\n \r\n"+key.String()+" \r\n")
	gt.WriteFile(t, sh.dir+"/other", other.String())
	sh.want("sallyport audit export --format evidence $ID -o run.gz", 0)
	for _, where := range []string{"", ` --url "$SALLYPORT_URL"`, " run.gz"} {
		if got := fromJSON[struct{ Variables map[string]string }](t, sh.want("sallyport audit show --json --unseal key $ID"+where, 0)); got.Variables["CODE"] != hidden || len(got.Variables) != 2 {
			t.Errorf("got %+v", got)
		}
	}
	sh.want("sallyport audit show --unseal key $ID", 0, "partial: sealed", "variable CODE:", `  | \x1b[2J`)
	sh.want("sallyport audit show --unseal other $ID", 1, "sealed to another key")
	sh.want("sallyport audit show --unseal run.gz $ID", 1, "has no age private key")
	sh.want(`SALLYPORT_TOKEN=`+g.Agent.Token+` sallyport audit show --unseal key $ID --url "$SALLYPORT_URL"`, 1, "your role may not")
	sh.want("sallyport audit erase $ID --reason asked; sallyport audit show --unseal key $ID", 1, "erased")

	gt.WriteFile(t, g.Dir+"/config.yaml", "audit: {seal_to: "+key.String()+"}")
	if refused := capture(t, sh.command("sallyport audit list")); refused.code != 1 || !strings.Contains(refused.stderr, "age public key") || strings.Contains(refused.stderr, key.String()) {
		t.Errorf("with a private key in the settings: %+v", refused)
	}
}

func TestAuditEvidenceRefusesAnEmptyFilterRatherThanHoldTheWholeLog(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	sh, auditor := newAuditShell(t, g), g.Client("auditor", "auditor")
	for _, name := range strings.Fields("since until kind principal tag contains verdict rule approval exception image policy door action status parent id") {
		for _, blank := range []string{"", " "} {
			answer := g.Do(auditor.Token, http.MethodGet, "/v1/audit/export?format=Evidence&"+url.Values{name: {blank}}.Encode(), "")
			if answer.Status != http.StatusBadRequest || !strings.Contains(answer.Body, "is empty") {
				t.Errorf("%s=%q gives %d, with %d bytes", name, blank, answer.Status, len(answer.Body))
			}
			flag := "--" + name
			if name == "id" {
				flag = ""
			}
			sh.want("sallyport audit export --format evidence -o all "+flag+" '"+blank+"'", 1, "is empty")
		}
	}
	sh.want("test ! -e all; sallyport audit export --format csv --principal '' -o lines; sallyport audit export --format evidence -o all", 0)
}
