package ledger_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

var errInjected = errors.New("injected fault")

// fault fails one storage step, before or after it has taken effect.
type fault struct {
	countdown int
	persists  bool
	hit       string
}

func (f *fault) intercept(query string, do func() error) error {
	if f.countdown--; f.countdown != 0 {
		return do()
	}
	f.hit = query
	if f.persists {
		return errors.Join(do(), errInjected)
	}
	return errInjected
}

func TestEachStorageStepFailsBeforeAndAfterItPersists(t *testing.T) {
	l, template := newLog(t)
	running, finished := lt.Run("ci", "1"), lt.Run("ci", "2")
	lt.Append(t, l, running, finished, lt.Outcome(finished, "exited", ""))
	lt.Fill(t, l, 251, denials) // so that the next record fills a block of the index
	check(t, l.Close())
	dir, keyed := t.TempDir(), lt.Run("ci", "3")
	keyed.IdempotencyKey = []byte("key")
	appendOne := func(e ledger.Entry) func(*ledger.Ledger) error {
		return func(l *ledger.Ledger) error {
			receipt, err := l.Append(t.Context(), e)
			if err != nil && receipt.Checkpoint != nil {
				t.Error("a failed transaction handed out a checkpoint")
			}
			return err
		}
	}
	for name, operation := range map[string]func(*ledger.Ledger) error{
		"decision": appendOne(keyed),
		"outcome":  appendOne(lt.Outcome(running, "exited", "")),
		"rotation": func(l *ledger.Ledger) error { _, err := l.RotateKey(t.Context(), "root"); return err },
		"erasure": func(l *ledger.Ledger) error {
			_, err := l.Erase(t.Context(), finished.Leaf.ID, ledger.EraseOptions{Reason: "asked"})
			return err
		},
	} {
		for _, persists := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/persists=%v", name, persists), func(t *testing.T) {
				for step, hit := 1, ""; hit != "COMMIT"; step++ {
					storetest.Overwrite(t, template, dir)
					hit = failStep(t, dir, step, persists, name, operation)
				}
			})
		}
	}
}

func failStep(t *testing.T, dir string, step int, persists bool, name string, operation func(*ledger.Ledger) error) string {
	f := &fault{persists: persists}
	l := must(ledger.Open(t.Context(), ledger.Options{StateDir: dir, DatabaseURL: storetest.URL(t, dir), Intercept: f.intercept}))
	defer l.Close()
	trust := lt.Trust(t, l)
	f.countdown = step
	err := operation(l)
	if !errors.Is(err, ledger.ErrUnavailable) || !errors.Is(err, errInjected) {
		t.Fatalf("step %d, %s: got %v", step, f.hit, err)
	}
	want := int64(256)
	switch committed := persists && f.hit == "COMMIT"; {
	case committed && name == "decision":
		want += 2 // it never started, and gets that outcome
	case committed || name == "outcome":
		want++ // an outcome is written again, but never twice
	}
	check(t, l.Healthy(t.Context()))
	trust.Receipts = append(trust.Receipts, lt.Append(t, l, lt.Denial("ci", "a")))
	if report, err := l.Verify(t.Context(), trust, nil); err != nil || report.Records != want {
		t.Fatalf("step %d, %s: got %d records, want %d: %v", step, f.hit, report.Records, want, err)
	}
	public := must(audit.ParseKey(must(os.ReadFile(filepath.Join(dir, ledger.PublicKeyFile)))))
	must(trust.Receipts[0].Verify(public))
	return f.hit
}

func TestDeletedOrReplacedLogStopsAppends(t *testing.T) {
	stranger, strangerDir := newFileLog(t)
	check(t, stranger.Close())
	foreign := must(os.ReadFile(database(strangerDir)))
	for name, damage := range map[string]func(dir string) error{
		"deleted":        func(dir string) error { return os.Remove(database(dir)) },
		"wal deleted":    func(dir string) error { return os.Remove(database(dir) + "-wal") },
		"folder deleted": os.RemoveAll,
		"emptied":        func(dir string) error { return os.Truncate(database(dir), 0) },
		"overwritten":    func(dir string) error { return os.WriteFile(database(dir), foreign, 0o600) },
		"replaced": func(dir string) error {
			return errors.Join(os.WriteFile(database(dir)+".x", foreign, 0o600), os.Rename(database(dir)+".x", database(dir)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, dir := newFileLog(t)
			lt.Append(t, l, lt.Run("ci", "1"))
			check(t, damage(dir))
			for range 2 {
				_, err := l.Append(t.Context(), lt.Run("ci", "2"))
				wantError(t, err, ledger.ErrUnavailable, "deleted or replaced")
				wantError(t, l.Healthy(t.Context()), ledger.ErrUnavailable, "deleted or replaced")
			}
		})
	}
}

func TestLogDeletedDuringTheCommitGivesNoReceipt(t *testing.T) {
	dir, armed := fileFolder(t, t.TempDir()), false
	l := lt.Open(t, ledger.Options{StateDir: dir, Intercept: func(query string, do func() error) error {
		if armed && query == "COMMIT" {
			check(t, os.Remove(database(dir)))
		}
		return do()
	}})
	armed = true
	_, err := l.Append(t.Context(), lt.Run("ci", "1"))
	wantError(t, err, ledger.ErrUnavailable, "deleted or replaced")
}

func TestMissingLogIsNeverMadeAnew(t *testing.T) {
	_, err := ledger.Open(t.Context(), ledger.Options{StateDir: t.TempDir()})
	wantError(t, err, ledger.ErrNoLog, "sallyport init")
	l, dir := newFileLog(t)
	check(t, errors.Join(l.Close(), os.Remove(database(dir))))
	_, err = ledger.Open(t.Context(), ledger.Options{StateDir: dir})
	wantError(t, err, ledger.ErrNoLog, "audit restore")
	wantError(t, ledger.Create(t.Context(), dir), ledger.ErrNoLog, "audit restore")
	if _, err := os.Stat(database(dir)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a database appeared: %v", err)
	}
	for _, content := range []string{"", "not a database, though long enough to be taken for one"} {
		check(t, os.WriteFile(database(dir), []byte(content), 0o600))
		if err := ledger.Create(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "cannot read this as a Sallyport log") {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestSwappedDatabaseIsRefusedAtTheNextStart(t *testing.T) {
	l, dir := newFileLog(t)
	check(t, l.Close())
	older, sibling := storetest.CopyFolder(t, dir), storetest.CopyFolder(t, dir)
	for _, folder := range []string{dir, sibling} {
		l = lt.Open(t, ledger.Options{StateDir: folder})
		lt.Fill(t, l, 3, denials)
		check(t, l.Close())
	}
	stranger, strangerDir := newFileLog(t)
	check(t, stranger.Close())
	for from, text := range map[string]string{older: "4 were seen before", sibling: "not those seen before", strangerDir: "not signed by keys/log.key"} {
		check(t, os.WriteFile(database(dir), must(os.ReadFile(database(from))), 0o600))
		_, err := ledger.Open(t.Context(), ledger.Options{StateDir: dir})
		wantError(t, err, ledger.ErrForked, text)
	}
}

func TestRollbackUnderARunningWriterIsRefused(t *testing.T) {
	l, dir := newLog(t)
	early := lt.Append(t, l, lt.Denial("ci", "a"))
	lt.Append(t, l, lt.Denial("ci", "a"))
	tamper(t, dir, fmt.Sprintf("DELETE FROM records WHERE seq = 2; DELETE FROM payloads WHERE seq = 2; UPDATE head SET checkpoint = x'%x'", early.Checkpoint))
	_, err := l.Append(t.Context(), lt.Denial("ci", "a"))
	wantError(t, err, ledger.ErrForked, "it has 2 records, and 3 were seen before")
	wantError(t, l.Healthy(t.Context()), ledger.ErrUnavailable, "seen before")
}
