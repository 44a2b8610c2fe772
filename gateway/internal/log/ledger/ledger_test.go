package ledger_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/transparency-dev/formats/log"
	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"golang.org/x/mod/sumdb/note"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v\nwant %v with %q", err, kind, text)
	}
}

func newLog(t testing.TB) (l *ledger.Ledger, dir string) {
	t.Helper()
	dir = t.TempDir()
	return lt.Open(t, ledger.Options{StateDir: dir}), dir
}

// fileFolder returns a folder whose log is in SQLite, whichever database the suite runs on.
func fileFolder(t testing.TB, dir string) string {
	t.Helper()
	check(t, ledger.Create(t.Context(), dir))
	return dir
}

func newFileLog(t testing.TB) (l *ledger.Ledger, dir string) {
	t.Helper()
	dir = fileFolder(t, t.TempDir())
	return lt.Open(t, ledger.Options{StateDir: dir}), dir
}

// place names a folder's log, in whichever database it is.
func place(t testing.TB, dir string) ledger.Options {
	return ledger.Options{StateDir: dir, DatabaseURL: storetest.URL(t, dir)}
}

func database(dir string) string { return filepath.Join(dir, ledger.DatabaseFile) }

func rawDatabase(t testing.TB, dir string) *sql.DB {
	t.Helper()
	driver, source := "sqlite", database(dir)+"?_pragma=busy_timeout(30000)"
	if url := storetest.URL(t, dir); url != "" {
		driver, source = "pgx", url
	}
	db := must(sql.Open(driver, source))
	t.Cleanup(func() { db.Close() })
	return db
}

// tamper takes statements in SQLite's dialect.
func tamper(t testing.TB, dir, statements string) {
	t.Helper()
	if storetest.URL(t, dir) != "" {
		statements = regexp.MustCompile(`\bx'([0-9a-f]+)'`).ReplaceAllString(statements, `decode('$1', 'hex')`)
		statements = regexp.MustCompile(`CAST\((\w+) AS TEXT\)`).ReplaceAllString(statements, `convert_from($1, 'UTF8')`)
		statements = strings.NewReplacer("AS BLOB", "AS BYTEA", "char(", "chr(", "zeroblob(32)", "decode(repeat('0', 64), 'hex')", "(99, 1)", "(99, true)").Replace(statements)
	}
	db := rawDatabase(t, dir)
	_, err := db.Exec(statements)
	check(t, errors.Join(err, db.Close()))
}

func denials(int) []ledger.Entry { return []ledger.Entry{lt.Denial("ci", "network.none")} }

func TestIndependentVerifierAcceptsOurProofs(t *testing.T) {
	dir := t.TempDir()
	writers := []*ledger.Ledger{lt.Open(t, ledger.Options{StateDir: dir}), lt.Open(t, ledger.Options{StateDir: dir})}
	receipts := make([]audit.Receipt, 600)
	var group sync.WaitGroup
	for caller := range 20 {
		group.Go(func() {
			for i := caller; i < len(receipts); i += 20 {
				receipts[i] = must(writers[caller%2].Append(t.Context(), lt.Denial("ci", "a")))
			}
		})
	}
	group.Wait()
	if report := lt.Verify(t, writers[0], receipts...); report.Records != 601 {
		t.Fatalf("two writers left %d records", report.Records)
	}
	verifier := must(note.NewVerifier(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(dir, ledger.PublicKeyFile)))))))
	for _, atAppend := range receipts {
		later := must(writers[1].Prove(t.Context(), must(audit.ParseLeaf(atAppend.Leaf)).ID))
		for _, r := range []audit.Receipt{must(audit.ParseReceipt([]byte(atAppend.String()))), later} {
			c, _, _, err := log.ParseCheckpoint(r.Checkpoint, writers[0].Origin(), verifier)
			check(t, err)
			var path [][]byte
			for _, hash := range r.Proof {
				path = append(path, hash[:])
			}
			check(t, proof.VerifyInclusion(rfc6962.DefaultHasher, uint64(r.Index), c.Size, rfc6962.DefaultHasher.HashLeaf(r.Leaf), path, c.Hash))
		}
	}
}

func TestPayloadsComeBackExactly(t *testing.T) {
	l, _ := newLog(t)
	e := lt.Run("ci", "\xff\x00\r\n")
	e.Payloads["empty"], e.Payloads[audit.PayloadFiles] = []byte{}, bytes.Repeat([]byte("ab"), 2<<20)
	e.Payloads[audit.PayloadDetail] = []byte(`{"b": 1,  "a": 9007199254740993, "a": 2}`)
	receipt := lt.Append(t, l, e)
	got := must(l.Get(t.Context(), e.Leaf.ID))
	if !cmp.Equal(audit.Payloads(e.Payloads), got.Payloads, cmp.Comparer(bytes.Equal)) || !bytes.Equal(got.Bytes, receipt.Leaf) {
		t.Error("the stored bytes differ")
	}
	for _, id := range []string{"none", "\x00", "\xff", `\x`} {
		_, err := l.Get(t.Context(), id)
		wantError(t, err, ledger.ErrNotFound, strconv.Quote(id))
	}
}

func TestEqualPayloadsHaveUnrelatedCommitments(t *testing.T) {
	l, _ := newLog(t)
	seen := map[string]bool{}
	for range 2 {
		e := ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindDecision, ID: ledger.NewID()}, Payloads: map[string][]byte{"a": []byte("1234"), "b": []byte("1234")}}
		lt.Append(t, l, e)
		record := must(l.Get(t.Context(), e.Leaf.ID))
		for name, commitment := range record.Leaf.Payloads {
			seen[commitment], seen[string(record.Salts[name])] = true, true
		}
	}
	if len(seen) != 8 {
		t.Errorf("4 payloads have %d distinct salts and commitments", len(seen))
	}
}

func TestRefusedEntriesLeaveNoGap(t *testing.T) {
	l, _ := newLog(t)
	first := lt.Run("ci", "1")
	lt.Append(t, l, first)
	huge, long := lt.Run("ci", strings.Repeat("a", ledger.MaxPayloadBytes+1)), lt.Denial("ci", strings.Repeat("a", 70<<10))
	for text, e := range map[string]ledger.Entry{
		"already": first, "limited to 32 MiB together": huge, "the leaf has": long,
		"id and": {Leaf: audit.Leaf{Kind: "a", ID: "\xff"}}, "must be UTF-8": {Leaf: audit.Leaf{Kind: "a"}, Payloads: map[string][]byte{"\xff": {}}},
		"needs a kind": {}, "only the log itself": {Leaf: audit.Leaf{Kind: audit.KindErasure}},
	} {
		_, err := l.Append(t.Context(), e)
		wantError(t, err, ledger.ErrUnavailable, text)
	}
	// Duplicates now share their commits with good entries.
	lt.Fill(t, l, 300, func(i int) []ledger.Entry {
		if _, err := l.Append(t.Context(), first); err == nil {
			t.Error("an id was used twice")
		}
		return denials(i)
	})
	if report := lt.Verify(t, l, lt.Append(t, l, lt.Run("ci", "2"))); report.Records != 303 {
		t.Errorf("got %d records", report.Records)
	}
}

func TestNothingIsDroppedWhenTheWriterFallsBehind(t *testing.T) {
	const callers = 1500
	var started, group sync.WaitGroup
	stall := false
	l := lt.Open(t, ledger.Options{Intercept: func(_ string, do func() error) error {
		if stall {
			started.Wait()
		}
		return do()
	}})
	stall = true
	started.Add(callers)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range callers {
		group.Go(func() {
			started.Done()
			must(l.Append(gone, lt.Denial("ci", "a")))
		})
	}
	group.Wait()
	if report := lt.Verify(t, l); report.Records != callers+1 {
		t.Errorf("got %d records", report.Records)
	}
	check(t, l.Close())
	_, err := l.Append(t.Context(), lt.Denial("ci", "a"))
	wantError(t, err, ledger.ErrUnavailable, "closed")
}

func TestCloseUnfinished(t *testing.T) {
	l, _ := newLog(t)
	done, cut := lt.Run("ci", "1"), lt.Run("ci", "2")
	lt.Append(t, l, done, cut, lt.Denial("ci", "a"), lt.Outcome(done, "exited", ""))
	for _, want := range []int{1, 0} {
		if got := must(l.CloseUnfinished(t.Context())); got != want {
			t.Errorf("closed %d, want %d", got, want)
		}
	}
	page := must(l.List(t.Context(), audit.Filter{Kind: audit.KindDecision, Principal: "ci", Status: audit.StatusUnknown}))
	if len(page.Records) != 1 || page.Records[0].Leaf.ID != cut.Leaf.ID || lt.Verify(t, l).Unfinished != 0 {
		t.Errorf("got %+v", page.Records)
	}
}

func TestRevisionAndLast(t *testing.T) {
	l, _ := newLog(t)
	policy := audit.Leaf{Kind: audit.KindPolicy, Policy: lt.Digest("policy")}
	lt.Append(t, l, ledger.Entry{Leaf: policy, Payloads: map[string][]byte{audit.PayloadRevision: []byte("rules")}})
	lt.Fill(t, l, 600, denials)
	again := lt.Append(t, l, ledger.Entry{Leaf: policy})
	if got := must(l.Revision(t.Context(), policy.Policy)); string(got) != "rules" {
		t.Errorf("got %q", got)
	}
	for _, digest := range []string{"", lt.Digest("other")} {
		_, err := l.Revision(t.Context(), digest)
		wantError(t, err, ledger.ErrNotFound, "no policy revision")
	}
	if last, found, err := l.Last(t.Context(), audit.KindPolicy); err != nil || !found || last.Index != again.Index {
		t.Errorf("got %+v, %v, %v", last, found, err)
	}
	if _, found, err := l.Last(t.Context(), audit.KindTrust); err != nil || found {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestCreateIsSafeToRepeatInAnOddFolder(t *testing.T) {
	dir := fileFolder(t, filepath.Join(t.TempDir(), "a b?c#d%20é"))
	l := lt.Open(t, ledger.Options{StateDir: dir})
	receipt := lt.Append(t, l, lt.Denial("ci", "a"))
	lt.Verify(t, lt.Open(t, ledger.Options{StateDir: dir}), receipt)
	for _, name := range []string{"audit.db", "audit.db-wal", "keys/log.key"} {
		if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}

func TestCreateResumesAfterACrash(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, "keys"), 0o700))
	for _, name := range []string{"keys/log.key.next", "audit.db.new", "audit.db.new-wal"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("half"), 0o600))
	}
	lt.Verify(t, lt.Open(t, ledger.Options{StateDir: dir}))
}

func TestNewerSchemaIsRefused(t *testing.T) {
	l, dir := newLog(t)
	check(t, l.Close())
	tamper(t, dir, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (99, 1)")
	if _, err := ledger.Open(t.Context(), place(t, dir)); err == nil || !strings.Contains(err.Error(), "use a newer sallyport") {
		t.Errorf("got %v", err)
	}
}

func TestAnIdempotencyKeyIsRememberedForADayByEveryWriter(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	l := lt.Open(t, ledger.Options{StateDir: dir})
	check(t, l.Close())
	if !storetest.Postgres {
		// This log has only the first schema, so opening it also migrates it.
		tamper(t, dir, "DROP TABLE marks; DROP TABLE approvals; DROP TABLE suspensions; DROP TABLE spending; DROP TABLE record_tags; DROP TABLE bucket_tags; DROP TABLE cosignatures; DELETE FROM goose_db_version WHERE version_id > 1")
	}
	o := ledger.Options{StateDir: dir, Now: func() time.Time { return now }}
	one, other := lt.Open(t, o), lt.Open(t, o)
	keyed := func(key string) ledger.Entry { e := lt.Run("ci", "1"); e.IdempotencyKey = []byte(key); return e }
	first := keyed("a")
	lt.Append(t, one, first, keyed("b"))
	now = now.Add(24*time.Hour - time.Second)
	if id, found, err := other.FindByIdempotencyKey(t.Context(), first.IdempotencyKey); err != nil || !found || id != first.Leaf.ID {
		t.Errorf("got %q, %v, %v", id, found, err)
	}
	_, err := other.Append(t.Context(), keyed("a"))
	wantError(t, err, ledger.ErrUnavailable, "recorded already, as "+first.Leaf.ID)
	now = now.Add(time.Second)
	if _, found, err := other.FindByIdempotencyKey(t.Context(), first.IdempotencyKey); err != nil || found {
		t.Errorf("after a day: %v, %v", found, err)
	}
	lt.Verify(t, one, lt.Append(t, other, keyed("a")))
	var kept int
	if check(t, rawDatabase(t, dir).QueryRow("SELECT count(*) FROM marks").Scan(&kept)); kept != 1 {
		t.Errorf("%d marks are kept", kept)
	}
}

func TestAnyTextInALeafStillVerifies(t *testing.T) {
	l, _ := newLog(t)
	odd := []string{"\xff\xfe", "a\xe2\x80", "\xed\xa0\x80", "\x00", "\u2028<>&", strings.Repeat("é", 150)}
	lt.Fill(t, l, 300, func(i int) []ledger.Entry { return []ledger.Entry{lt.Denial(odd[i%len(odd)], odd...)} })
	lt.Verify(t, l)
	for _, text := range odd {
		if page := must(l.List(t.Context(), audit.Filter{Principal: text, Rule: text, Limit: 300})); len(page.Records) != 50 {
			t.Errorf("%q finds %d records", text, len(page.Records))
		}
	}
}
