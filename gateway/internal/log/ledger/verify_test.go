package ledger_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

func verifyFolder(t *testing.T, dir string, trust audit.Trust) (audit.Report, error) {
	reader := must(ledger.InspectFolder(t.Context(), dir, storetest.URL(t, dir)))
	defer reader.Close()
	return reader.Verify(t.Context(), trust, nil)
}

// forge returns the statement that edits a leaf, and its stored hash to match.
func forge(r audit.Receipt) string {
	leaf := bytes.Replace(r.Leaf, []byte(`"deny"`), []byte(`"allow"`), 1)
	hash := tlog.RecordHash(leaf)
	return fmt.Sprintf("UPDATE records SET leaf = x'%x', hashes = x'%x' WHERE seq = %d", leaf, hash[:], r.Index)
}

func TestTamperingFailsVerification(t *testing.T) {
	l, template := newLog(t)
	second := lt.Append(t, l, lt.Run("ci", "1"), lt.Denial("mallory", "a"))
	lt.Fill(t, l, 300, denials)
	trust := lt.Trust(t, l)
	lt.Verify(t, l)
	check(t, l.Close())
	dir := t.TempDir()
	const swap = "UPDATE %[1]s SET seq = -1 WHERE seq = 4; UPDATE %[1]s SET seq = 4 WHERE seq = 6; UPDATE %[1]s SET seq = 6 WHERE seq = -1;"
	for name, test := range map[string]struct{ statements, want string }{
		"edited":           {`UPDATE records SET leaf = CAST(replace(CAST(leaf AS TEXT), 'deny', 'allow') AS BLOB) WHERE seq = 2`, "record 2: its leaf does not match"},
		"edited with hash": {forge(second), "do not hash to the checkpoint's root"},
		"removed":          {"DELETE FROM records WHERE seq = 7", "record 7: it is missing"},
		"last removed":     {"DELETE FROM records WHERE seq = 302", "has 302 records, and its checkpoint covers 303"},
		"all removed":      {"DELETE FROM records", "has 0 records"},
		"reordered":        {fmt.Sprintf(swap, "records") + fmt.Sprintf(swap, "payloads"), "do not hash to the checkpoint's root"},
		"added before":     {"INSERT INTO records SELECT -1, 'x', secret, hashes, leaf FROM records WHERE seq = 2", "outside the tree"},
		"head removed":     {"DELETE FROM head", "not a signed checkpoint"},
		"signature":        {`UPDATE head SET checkpoint = CAST(substr(CAST(checkpoint AS TEXT), 1, length(CAST(checkpoint AS TEXT)) - 10) || 'AAAAAAAA=' || char(10) AS BLOB)`, "not signed by key"},
		"payload removed":  {"DELETE FROM payloads WHERE seq = 5", "record 5 has lost a payload, and no erasure"},
		"quietly erased":   {"UPDATE records SET secret = zeroblob(32) WHERE seq = 5", "record 5 has lost a payload, and no erasure"},
		"payload edited":   {"UPDATE payloads SET body = (SELECT body FROM payloads WHERE seq = 1) WHERE seq = 5", "record 5: its payloads are"},
		"payload swapped": {"UPDATE payloads SET body = (SELECT body FROM payloads WHERE seq = 1) WHERE seq = 5;" +
			"UPDATE records SET secret = (SELECT secret FROM records WHERE seq = 1) WHERE seq = 5", "of record 5 does not match its commitment"},
		"id column":     {"UPDATE records SET id = 'hidden' WHERE seq = 5", "record 5: its id column"},
		"inner hash":    {"UPDATE records SET hashes = substr(hashes, 1, 32) WHERE seq = 7", "record 7: the tree's hashes"},
		"term removed":  {"DELETE FROM terms WHERE term = CAST('principal=mallory' AS BLOB)", "search index"},
		"term edited":   {"UPDATE terms SET bits = zeroblob(32) WHERE term = CAST('verdict=allow' AS BLOB)", "search index"},
		"term added":    {"INSERT INTO terms VALUES (x'00', 0, zeroblob(32))", "search index"},
		"time edited":   {"UPDATE blocks SET latest = 0", "search index"},
		"summary":       {"UPDATE blocks SET summary = substr(summary, 2)", "search index"},
		"block removed": {"DELETE FROM blocks", "search index"},
		"unfinished":    {"DELETE FROM unfinished", "unfinished decisions"},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Overwrite(t, template, dir)
			tamper(t, dir, test.statements)
			_, err := verifyFolder(t, dir, trust)
			wantError(t, err, audit.ErrInvalid, test.want)
		})
	}
}

func TestTheWriterNeverSignsOverTampering(t *testing.T) {
	l, dir := newLog(t)
	second := lt.Append(t, l, lt.Denial("ci", "a"), lt.Denial("ci", "a"))
	check(t, l.Close())
	// Record 2 is now a subtree of its own, from which the writer would go on.
	onTheEdge := storetest.CopyFolder(t, dir)
	tamper(t, onTheEdge, forge(second))
	_, err := ledger.Open(t.Context(), place(t, onTheEdge))
	wantError(t, err, ledger.ErrForked, "do not match its checkpoint")

	l = lt.Open(t, ledger.Options{StateDir: dir})
	lt.Append(t, l, lt.Denial("ci", "a"))
	tamper(t, dir, forge(second))
	lt.Append(t, l, lt.Denial("ci", "a"))
	_, err = l.Verify(t.Context(), lt.Trust(t, l), nil)
	wantError(t, err, audit.ErrInvalid, "do not hash to the checkpoint's root")
	_, err = l.Prove(t.Context(), must(audit.ParseLeaf(second.Leaf)).ID)
	wantError(t, err, audit.ErrInvalid, "not in the tree")
}

func TestShortenedOrRewrittenLogNeedsAnEarlierCheckpoint(t *testing.T) {
	l, dir := newLog(t)
	check(t, l.Close())
	short := storetest.CopyFolder(t, dir)
	l = lt.Open(t, ledger.Options{StateDir: dir})
	receipt := lt.Append(t, l, lt.Denial("ci", "a"))
	byReceipt, byCheckpoint := lt.Trust(t, l, receipt), lt.Trust(t, l)
	if report, err := verifyFolder(t, short, byCheckpoint); err != nil || report.Witnessed != 0 || !report.KeyTrusted {
		t.Fatalf("with a key alone: %+v, %v", report, err)
	}
	byCheckpoint.Checkpoints = append(byCheckpoint.Checkpoints, must(l.Checkpoint(t.Context())))
	for _, want := range []string{"the log was shortened", "not those of the checkpoint kept"} {
		for _, trust := range []audit.Trust{byReceipt, byCheckpoint} {
			_, err := verifyFolder(t, short, trust)
			wantError(t, err, audit.ErrInvalid, want)
		}
		lt.Fill(t, lt.Open(t, ledger.Options{StateDir: short}), 5, denials)
	}
	stranger, _ := newLog(t)
	_, err := stranger.Verify(t.Context(), lt.Trust(t, l), nil)
	wantError(t, err, audit.ErrInvalid, "not one of this log's keys")
}

func TestRotationKeepsOldCheckpointsVerifiable(t *testing.T) {
	gateway, dir := newLog(t)
	command := lt.Open(t, ledger.Options{StateDir: dir})
	keys := []audit.Key{must(gateway.Key(t.Context()))}
	receipts := []audit.Receipt{lt.Append(t, gateway, lt.Denial("ci", "a"))}
	for range 2 {
		keys = append(keys, must(command.RotateKey(t.Context(), "root")))
		receipts = append(receipts, lt.Append(t, gateway, lt.Denial("ci", "a")))
	}
	for i, key := range keys {
		must(receipts[i].Verify(key))
		report := must(gateway.Verify(t.Context(), audit.Trust{Key: &key, Receipts: receipts}, nil))
		if len(report.Keys) != 3 || report.Keys[i] != key.String() || len(report.Restores) != 0 || key.Origin() != gateway.Origin() {
			t.Errorf("with key %d: %+v", i, report)
		}
	}
	_, err := receipts[2].Verify(keys[0])
	wantError(t, err, audit.ErrInvalid, "not signed by key")
}

func TestRotationCutShortIsFinishedAtTheNextOpen(t *testing.T) {
	l, dir := newLog(t)
	private, public := filepath.Join(dir, "keys/log.key"), filepath.Join(dir, ledger.PublicKeyFile)
	oldPrivate, oldPublic := must(os.ReadFile(private)), must(os.ReadFile(public))
	key := must(l.RotateKey(t.Context(), "root"))
	check(t, errors.Join(l.Close(), os.Rename(private, private+".next"), os.WriteFile(private, oldPrivate, 0o600), os.WriteFile(public, oldPublic, 0o600)))
	must(lt.Append(t, lt.Open(t, ledger.Options{StateDir: dir}), lt.Denial("ci", "a")).Verify(key))
	if got := string(must(os.ReadFile(public))); got != key.String()+"\n" || bytes.Equal(must(os.ReadFile(private)), oldPrivate) {
		t.Errorf("the folder still has the old key: %s", got)
	}
}
