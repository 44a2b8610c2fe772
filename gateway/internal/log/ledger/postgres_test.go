//go:build postgres

package ledger_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}

func emptyDatabase(t *testing.T) string { return storetest.PostgresURL(t, t.TempDir()) }

func TestSharedLogIsNeverMadeAnewOrJoinedWithoutItsKey(t *testing.T) {
	l, dir := newLog(t)
	url := storetest.URL(t, dir)
	wantText(t, ledger.CreateShared(t.Context(), t.TempDir(), url), "every folder of one log must hold")
	_, stranger := newLog(t)
	wantError(t, ledger.CreateShared(t.Context(), stranger, url), ledger.ErrForked, "not signed by keys/log.key")
	wantError(t, ledger.CreateShared(t.Context(), dir, emptyDatabase(t)), ledger.ErrNoLog, "this folder has had one")
	wantError(t, ledger.Create(t.Context(), dir), ledger.ErrNoLog, "set database.url")
	wantText(t, ledger.CreateShared(t.Context(), fileFolder(t, t.TempDir()), emptyDatabase(t)), "sallyport audit move")

	foreign := emptyDatabase(t)
	storetest.Exec(t, foreign, "CREATE TABLE goose_db_version AS SELECT 7 AS version_id")
	wantText(t, ledger.CreateShared(t.Context(), t.TempDir(), foreign), "another program keeps its tables here")

	storetest.Exec(t, url, "TRUNCATE head, records")
	_, err := l.Append(t.Context(), lt.Denial("ci", "a"))
	wantError(t, err, ledger.ErrUnavailable, "")
}

func TestAReplicaExpiresOnlyByMissingItsOwnHeartbeats(t *testing.T) {
	one, dir := newLog(t)
	other := lt.Open(t, ledger.Options{StateDir: dir})
	quiet, heard := must(one.Join("quiet", time.Minute)), must(other.Join("heard", time.Minute))
	defer quiet.Close()
	defer heard.Close()
	lost, kept := lt.Run("ci", "1"), lt.Run("ci", "2")
	receipts := []audit.Receipt{lt.Append(t, one, lost), lt.Append(t, other, kept)}
	check(t, quiet.SetUsage("ci", store.Usage{Containers: 1}))
	must(quiet.ClaimLeader(t.Context(), "console"))
	for _, step := range []struct {
		name, change string
		want         []string
	}{
		{"both are heard", "since = now() - interval '1 hour'", nil},
		{"one is late", "seen = now() - interval '20 seconds'", nil},
		{"the database was down", "seen = now() - interval '10 minutes'", nil},
		{"it has been up for a lease", "since = now() - interval '61 seconds'", []string{"quiet"}},
	} {
		tamper(t, dir, "UPDATE replicas SET "+step.change)
		check(t, heard.Heartbeat(t.Context()))
		if n := must(other.CloseUnfinished(t.Context())); n != 0 || must(heard.HasLostWork(t.Context())) != (step.want != nil) {
			t.Fatalf("%s: a start closed %d, or the loss is misjudged", step.name, n)
		}
		if gone, outcomes, err := other.CloseLost(t.Context()); err != nil || !slices.Equal(gone, step.want) || outcomes != len(step.want) {
			t.Fatalf("%s: gave up %v with %d outcomes: %v", step.name, gone, outcomes, err)
		}
	}
	_, err := one.Append(t.Context(), lt.Outcome(lost, "exited", ""))
	wantError(t, err, store.ErrLeaseExpired, "")
	wantError(t, quiet.Heartbeat(t.Context()), store.ErrLeaseExpired, "")
	if must(heard.UsageElsewhere(t.Context(), "ci")) != (store.Usage{}) || must(heard.ClaimLeader(t.Context(), "console")).ID != "heard" {
		t.Error("the lost replica still holds something")
	}
	if must(other.OutcomeOf(t.Context(), lost.Leaf.ID)) != audit.StatusUnknown || lt.Verify(t, other, receipts...).Unfinished != 1 {
		t.Error("want the lost replica's run closed, and the other's open")
	}
}

// movable returns a closed log in SQLite that has a row in every table.
func movable(t *testing.T) (dir string, trust audit.Trust) {
	l, dir := newFileLog(t)
	trust = lt.Trust(t, l)
	erased, running := lt.Denial("ci", "a"), lt.Run("ci", "1")
	running.IdempotencyKey = []byte("key")
	running.Charges = runsAt(period(24, 48), 25, 3)
	trust.Receipts = append(trust.Receipts, lt.Append(t, l, erased), lt.Append(t, l, running))
	must(l.Erase(t.Context(), erased.Leaf.ID, asked))
	must(l.RotateKey(t.Context(), "root"))
	lt.Fill(t, l, 300, denials)
	trust.Receipts = append(trust.Receipts, lt.Append(t, l, lt.Denial("ci", "a")))
	check(t, errors.Join(l.SetCursor(t.Context(), "sink", 7), l.Close()))
	return dir, trust
}

func TestMoveKeepsEveryReceiptWhereverItIsCutShort(t *testing.T) {
	template, trust := movable(t)
	for _, persists := range []bool{false, true} {
		for step, finished := 1, false; !finished; step++ {
			f := &fault{countdown: step, persists: persists}
			o := ledger.MoveOptions{StateDir: storetest.CopyFolder(t, template), DatabaseURL: emptyDatabase(t), Intercept: f.intercept}
			moved, err := ledger.Move(t.Context(), o)
			if finished = err == nil; !finished {
				wantError(t, err, errInjected, "")
				// The copy takes no records before the move is through.
				_, err = ledger.Open(t.Context(), ledger.Options{StateDir: keysOnly(t, o.StateDir), DatabaseURL: o.DatabaseURL})
				wantError(t, err, ledger.ErrForked, "it is a backup")
				moved = must(ledger.Move(t.Context(), o))
			}
			l := must(ledger.Open(t.Context(), ledger.Options{StateDir: o.StateDir, DatabaseURL: o.DatabaseURL}))
			report := must(l.Verify(t.Context(), trust, nil))
			_, recalled, err := l.FindByIdempotencyKey(t.Context(), []byte("key"))
			if err != nil || !recalled || must(l.Store().Cursor(t.Context(), "sink")) != 7 || must(l.Spent(t.Context(), period(24, 48))).Runs != 3 ||
				report.Records != moved.Records+1 || report.Erased != 1 || report.Unfinished != 1 || len(report.Restores) != 0 {
				t.Fatalf("step %d: %+v, %v", step, report, err)
			}
			check(t, errors.Join(l.Close(), os.CopyFS(moved.Aside, os.DirFS(keysOnly(t, o.StateDir)))))
			_, err = ledger.Open(t.Context(), ledger.Options{StateDir: moved.Aside})
			wantError(t, err, ledger.ErrForked, "it is a backup")
		}
	}
}

func keysOnly(t *testing.T, dir string) string {
	to := t.TempDir()
	check(t, os.CopyFS(filepath.Join(to, "keys"), os.DirFS(filepath.Join(dir, "keys"))))
	return to
}

func TestRefusedMoveLeavesTheLogInForce(t *testing.T) {
	dir, trust := movable(t)
	_, occupied := newLog(t)
	move := func(dir, url string) error {
		_, err := ledger.Move(t.Context(), ledger.MoveOptions{StateDir: dir, DatabaseURL: url})
		return err
	}
	wantError(t, move(dir, storetest.URL(t, occupied)), store.ErrOccupied, "name an empty one")
	damaged, backup := storetest.CopyFolder(t, dir), t.TempDir()
	tamper(t, damaged, "DELETE FROM payloads WHERE seq = 9")
	wantError(t, move(damaged, emptyDatabase(t)), audit.ErrInvalid, "the log was not moved")
	l := lt.Open(t, ledger.Options{StateDir: dir})
	wantError(t, move(dir, emptyDatabase(t)), ledger.ErrInUse, "stop the gateway")
	must(l.Backup(t.Context(), "root", backup))
	wantError(t, move(backup, emptyDatabase(t)), ledger.ErrForked, "audit restore")
	lt.Verify(t, l, trust.Receipts...)
}

func TestLargeRecordsAreReadInPieces(t *testing.T) {
	l, _ := newLog(t)
	for range 5 {
		code := make([]byte, 3<<20)
		must(rand.Read(code))
		lt.Append(t, l, lt.Run("ci", string(code)))
	}
	for _, oldest := range []bool{false, true} {
		var got []int64
		check(t, l.Scan(t.Context(), audit.Filter{Kind: audit.KindDecision, Oldest: oldest}, true, func(r audit.Record) error {
			got = append(got, r.Index)
			return nil
		}))
		if want := map[bool]string{true: "[1 2 3 4 5]", false: "[5 4 3 2 1]"}[oldest]; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
