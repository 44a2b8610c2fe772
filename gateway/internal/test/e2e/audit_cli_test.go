package e2e

import (
	"bufio"
	"database/sql"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// auditShell runs scripts in a folder of its own, as a gateway's administrator.
type auditShell struct {
	t   *testing.T
	dir string
	env []string
}

func newAuditShell(t *testing.T, g *gt.Gateway, env ...string) auditShell {
	return auditShell{t: t, dir: t.TempDir(), env: append(append(os.Environ(), env...),
		"PATH="+filepath.Dir(gt.Binary(t))+":"+os.Getenv("PATH"), "SALLYPORT_DIR="+g.Dir, "SALLYPORT_URL="+g.URL, "SALLYPORT_TOKEN="+g.Client("admin", "admin").Token)}
}

func (s auditShell) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// want runs a script, which must exit so and print each of the texts.
func (s auditShell) want(script string, code int, texts ...string) string {
	s.t.Helper()
	got := capture(s.t, s.command(script))
	for _, text := range append(texts, "") {
		if got.code != code || !strings.Contains(got.stdout+got.stderr, text) {
			s.t.Fatalf("%s\ngot %+v\nwant exit %d with %q", script, got, code, text)
		}
	}
	return got.stdout
}

func TestAuditManualsExamplesRun(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	sh := newAuditShell(t, g, "ID="+auditDenial(t, g.Agent).ID)
	mustRun(t, withTags(g.Agent, "task=1234"), patient(shell("true")))
	var pages []byte
	for _, page := range []string{"witnesses.md", "audit.md"} {
		pages = append(pages, auditMust(os.ReadFile(filepath.Join(repositoryRoot, "docs", page)))...)
	}
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(string(pages), -1) {
		switch language, text := block[1], block[2]; {
		case language == "yaml":
			gt.WriteFile(t, filepath.Join(sh.dir, "config.yaml"), text)
			auditMust(config.Load(filepath.Join(sh.dir, "config.yaml")))
		case language != "sh":
		case strings.Contains(text, "audit restore"):
			sh.want(text, 1, "stop the gateway")
			g.Stop()
			sh.want(text, 0, "tokens revoked: 2")
		default:
			sh.want(text, 0)
		}
	}
	sh.want("sallyport audit verify --key log.pub --checkpoint monday.checkpoint --receipt run.receipt", 0, "was restored", "keys: 3", "records erased: 1")
	restored := serveCold(t, g.Dir)
	wantProblem(t, restored.Do(g.Agent.Token, "GET", "/v1/audit/checkpoint", ""), http.StatusUnauthorized, "token_revoked")
	auditMust(auditMust(audit.ParseReceipt([]byte(auditDenial(t, restored.Agent).Receipt))).Verify(auditKey(g.Dir)))
}

func TestAuditVerifyCommand(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	sh := newAuditShell(t, g)
	sh.want(`cp "$SALLYPORT_DIR/keys/log.pub" log.pub; sallyport audit backup early; sallyport audit export --format evidence > early.gz`, 0)
	gt.WriteFile(t, filepath.Join(sh.dir, "answer.json"), post(g, "/v1/decisions", `{"language": "python", "code": "1"}`).Body)
	sh.want(`sallyport audit checkpoint --json --url "$SALLYPORT_URL" > head.json`, 0)

	sh.want("sallyport audit verify --progress", 0, "no --key", "no --checkpoint", "100%")
	if out := sh.want(`sallyport audit verify --url "$SALLYPORT_URL" --key log.pub --receipt answer.json`, 0, "verified"); strings.Contains(out, "warning") {
		t.Errorf("got %s", out)
	}
	sh.want("sallyport audit verify early.gz --dir nowhere --key log.pub --json", 0, `"ok": true`, `"key_trusted": true`)
	sh.want("sallyport audit verify early.gz --receipt answer.json", 1, "the log was shortened")
	sh.want("sallyport audit verify early --checkpoint head.json --json", 1, `"ok": false`, "the log was shortened")
	sh.want("sallyport audit verify answer.json", 1, "with --key")
	sh.want("sallyport audit verify log.pub", 1, "this is not evidence")
	sh.want("sallyport audit verify --key ''", 1, "--key")
	sh.want("sallyport audit verify --checkpoint log.pub", 1, "neither a checkpoint nor a receipt")
	sh.want(`sallyport audit verify --key "$SALLYPORT_DIR/keys/log.key"`, 1, "private key")
	sh.want("echo kept > out; sallyport audit export --format xml -o out || cat out", 0, "kept", "must be opa")

	g.Stop()
	db := auditMust(sql.Open("sqlite", filepath.Join(g.Dir, ledger.DatabaseFile)))
	defer db.Close()
	auditMust(db.Exec("DELETE FROM records WHERE seq = 2"))
	sh.want("sallyport audit verify", 1, "record 2: it is missing")
	gt.Must(t, db.Close())
	sh.want(`cp early/audit.db "$SALLYPORT_DIR"; sallyport audit verify`, 1, "the log was shortened")
}

func TestAuditHostileTextStaysTextInTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "x\x1b[2J\u009b\u202e\x7f\r\t\xff\nforged"
	g := gt.Start(t, gt.Options{})
	entry := ledgertest.Denial(hostile, hostile)
	leaf := &entry.Leaf
	leaf.Door, leaf.Action, leaf.Status, leaf.Image, leaf.Policy, leaf.Parent = hostile, hostile, hostile, hostile, hostile, hostile
	leaf.Warnings, leaf.Exceptions = leaf.Rules, leaf.Rules
	entry.Payloads = map[string][]byte{audit.PayloadCode: []byte(hostile), audit.PayloadInput: []byte(toJSON(t, hostile)), strings.ToValidUTF8(hostile, ""): {}}
	ledgertest.Append(t, ledgertest.Open(t, ledger.Options{StateDir: g.Dir}), entry)
	sh := newAuditShell(t, g, "ID="+leaf.ID)
	for _, command := range []string{"list", "list --json", "show $ID", "show $ID --json", "export --format csv", "export --format opa", "export --format ocsf"} {
		for _, where := range []string{"", ` --url "$SALLYPORT_URL"`} {
			out := strings.ReplaceAll(sh.want("sallyport audit "+command+where, 0, "forged"), "\"\r\n", "\"\n")
			if strings.Contains(out, "\nforged") || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%s%s printed %q", command, where, out)
			}
		}
	}
}

func TestAuditListFollows(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	sh := newAuditShell(t, g)
	for _, where := range []string{"", ` --url "$SALLYPORT_URL"`} {
		want := auditDenial(t, g.Agent).ID
		cmd := sh.command("exec sallyport audit list --follow --json --verdict deny --limit 1" + where)
		lines := bufio.NewReader(auditMust(cmd.StdoutPipe()))
		gt.Must(t, cmd.Start())
		for range 3 {
			if got := fromJSON[audit.Record](t, auditMust(lines.ReadString('\n'))); got.Leaf.ID != want {
				t.Fatalf("got %+v, want %s", got.Leaf, want)
			}
			auditMust(g.Agent.Check(t.Context(), python("1")))
			want = auditDenial(t, g.Agent).ID
		}
		gt.Must(t, cmd.Process.Signal(os.Interrupt))
		gt.Must(t, cmd.Wait())
	}
}
