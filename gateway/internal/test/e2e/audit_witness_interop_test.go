//go:build interop

package e2e

import (
	"bufio"
	"crypto/ed25519"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// liteWitness is a running litewitness.
type liteWitness struct {
	t                  *testing.T
	name, url, key, db string
}

func startWitness(t *testing.T, name string) liteWitness {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	gt.Must(t, err)
	keys, socket := agent.NewKeyring(), dockerSocketPath(t)
	gt.Must(t, keys.Add(agent.AddedKey{PrivateKey: private}))
	listener := auditMust(net.Listen("unix", socket))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_ = agent.ServeAgent(keys, conn) // until the witness is killed
		}
	}()
	w := liteWitness{t: t, name: name, db: filepath.Join(t.TempDir(), "witness.db")}
	cmd := exec.CommandContext(t.Context(), "litewitness", "-name", name, "-db", w.db, "-ssh-agent", socket, "-listen", "127.0.0.1:0",
		"-key", ssh.FingerprintSHA256(auditMust(ssh.NewPublicKey(public))))
	log := bufio.NewReader(auditMust(cmd.StderrPipe()))
	gt.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	for w.key == "" {
		_, w.key, _ = strings.Cut(strings.TrimSpace(auditMust(log.ReadString('\n'))), "vkey=")
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	w.key = strings.Trim(w.key, `"`)
	gt.Eventually(t, "the witness to listen", func() bool { w.url = listeningURL(cmd.Process.Pid); return w.url != "" })
	return w
}

// listeningURL finds the port that the system gave a process which does not say.
func listeningURL(pid int) string {
	sockets, _ := os.ReadFile("/proc/net/tcp")
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, row := range regexp.MustCompile(`: 0100007F:(\w+) 0+:0+ 0A(?: +\S+){5} +(\d+)`).FindAllStringSubmatch(string(sockets), -1) {
		for _, fd := range open {
			if target, _ := os.Readlink(fd); target == "socket:["+row[2]+"]" {
				return fmt.Sprint("http://127.0.0.1:", auditMust(strconv.ParseUint(row[1], 16, 16)))
			}
		}
	}
	return ""
}

// trust does what the manual asks of a witness's operator: for a new log, or only for a new key.
func (w liteWitness) trust(key audit.Key, newLog bool) {
	w.t.Helper()
	steps := [][]string{{"add-log"}, {"add-key", "-key", key.String()}}
	if !newLog {
		steps = steps[1:]
	}
	for _, step := range steps {
		if out := capture(w.t, exec.CommandContext(w.t.Context(), "witnessctl", append(step, "-db", w.db, "-origin", key.Origin())...)); out.code != 0 {
			w.t.Fatalf("%+v", out)
		}
	}
}

func witnessSettings(witnesses ...liteWitness) string {
	config := "audit:\n  witnesses:\n"
	for _, w := range witnesses {
		config += fmt.Sprintf("    - {url: %q, key: %q}\n", w.url, w.key)
	}
	return config
}

// awaitWitness waits until the witness at a place in the settings has the whole log, or has a problem with this text.
func awaitWitness(t *testing.T, g *gt.Gateway, auditor string, place int, problem string) {
	t.Helper()
	gt.Eventually(t, "a witness to say "+strconv.Quote(problem), func() bool {
		w := fromJSON[audit.State](t, g.Do(auditor, "GET", "/v1/audit/state", "").Body).Witnessing.Witnesses[place]
		return problem == "" && w.Lag == 0 || problem != "" && strings.Contains(w.Problem, problem)
	})
}

func TestInteropWitnessesCosignAndRefuseARewrittenLog(t *testing.T) {
	t.Parallel()
	one, two := startWitness(t, "one.example/witness"), startWitness(t, "two.example/witness")
	dir := gt.NewState(t, gt.Options{Config: witnessSettings(one, two)})
	one.trust(auditKey(dir), true)
	g := serveCold(t, dir)
	auditor, sh := g.Client("auditor", "auditor").Token, newAuditShell(t, g)
	witnesses := fmt.Sprintf("\ufeff# ours\r\nwitness A %s\r\n\r\nwitness B %s %s # theirs\r\n", one.key, two.key, two.url)
	gt.WriteFile(t, sh.dir+"/any", witnesses+"group g any A B\r\nquorum g")
	gt.WriteFile(t, sh.dir+"/both", witnesses+"group g 2 A B\r\nquorum g")
	gt.WriteFile(t, sh.dir+"/log.pub", auditKey(dir).String())
	awaitWitness(t, g, auditor, 0, "")
	awaitWitness(t, g, auditor, 1, "does not know this log")
	const lag = `sallyport_log_unwitnessed_records{witness="two.example/witness"}`
	if behind := g.Metric(lag); behind < 5 {
		t.Errorf("the metric says %v", behind)
	}
	sh.want("sallyport audit verify --key log.pub --witness-policy any", 0, "a quorum of witnesses cosigned")
	sh.want("sallyport audit verify --key log.pub --witness-policy both", 1, "cosigned by a quorum")

	// The key's holder keeps a copy from before a denial that it would like to lose.
	g.Stop()
	copied := filepath.Join(t.TempDir(), "copy")
	sh.want("cp -a "+dir+" "+copied, 0)
	two.trust(auditKey(dir), true)
	g = serveCold(t, dir)
	denial := auditDenial(t, g.Agent).ID
	awaitWitness(t, g, auditor, 0, "")
	awaitWitness(t, g, auditor, 1, "")
	if behind := g.Metric(lag); behind > 1 { // the monitor's token is a record
		t.Errorf("the metric says %v", behind)
	}
	awaitWitness(t, g, auditor, 0, "")
	awaitWitness(t, g, auditor, 1, "")
	dockerWantText(t, signIn(t, g, auditor).page("/console"), "0 records not yet witnessed", "two.example/witness")
	g.Stop()
	sh.want("sallyport audit verify --key log.pub --witness-policy both", 0, "not yet witnessed: 0 of")
	sh.want("sallyport audit export --format evidence -o whole.gz; sallyport audit verify whole.gz --key log.pub --witness-policy both", 0, "not yet witnessed: 1 of")
	sh.want("sallyport audit export --format evidence -o part.gz "+denial+"; sallyport audit verify part.gz --key log.pub --witness-policy both", 0, "a selection", "not yet witnessed: 0 of")

	forked := serveCold(t, copied)
	awaitWitness(t, forked, auditor, 0, "the log was shortened")
	for range 10 {
		auditMust(forked.Agent.Check(t.Context(), python("'innocent'")))
	}
	awaitWitness(t, forked, auditor, 0, "the log was rewritten")
	forked.Stop()
	sh.want("sallyport audit verify "+copied+" --key log.pub", 0)
	sh.want("sallyport audit verify "+copied+" --key log.pub --witness-policy both", 1, "cosigned by a quorum")
	if left := regexp.MustCompile(`not yet witnessed: (\d+)`).FindStringSubmatch(sh.want("sallyport audit verify "+copied+" --key log.pub --witness-policy any", 0)); auditMust(strconv.Atoi(left[1])) < 10 {
		t.Errorf("the other history counts as witnessed: %v", left)
	}
}

func TestInteropAWitnessFollowsARotationAndARestore(t *testing.T) {
	t.Parallel()
	w := startWitness(t, "one.example/witness")
	dir := gt.NewState(t, gt.Options{Config: witnessSettings(w)})
	w.trust(auditKey(dir), true)
	g := serveCold(t, dir)
	auditor, sh := g.Client("auditor", "auditor").Token, newAuditShell(t, g)
	gt.WriteFile(t, sh.dir+"/policy", "witness A "+w.key+"\nquorum A\n")
	gt.WriteFile(t, sh.dir+"/log.pub", auditKey(dir).String())
	const verify = "sallyport audit verify --key log.pub --witness-policy policy"
	awaitWitness(t, g, auditor, 0, "")

	sh.want("sallyport audit backup saved; sallyport audit rotate-key", 0)
	awaitWitness(t, g, auditor, 0, "does not know this log's key")
	w.trust(auditKey(dir), false)
	awaitWitness(t, g, auditor, 0, "")
	sh.want(verify, 0, "keys: 2", "not yet witnessed: 0 of")

	g.Stop()
	sh.want("sallyport audit restore saved --key log.pub --witness-policy policy", 0)
	g = serveCold(t, dir)
	auditor = g.Client("auditor", "auditor").Token
	awaitWitness(t, g, auditor, 0, "does not know this log;")
	w.trust(auditKey(dir), true)
	awaitWitness(t, g, auditor, 0, "")
	sh.want(verify, 0, "was restored", "not yet witnessed: 0 of")
}
