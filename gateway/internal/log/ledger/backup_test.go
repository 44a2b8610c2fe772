package ledger_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

func TestRestoreStartsARecordedNewOrigin(t *testing.T) {
	l, dir := newLog(t)
	backup, replaced := filepath.Join(t.TempDir(), "a backup?"), storetest.URL(t, dir)
	run := lt.Denial("ci", "a")
	kept := lt.Append(t, l, run)
	lt.Fill(t, l, 300, denials)
	before, origin := lt.Trust(t, l, kept), l.Origin()
	size := must(l.Backup(t.Context(), "root", backup)).Size
	if _, err := l.Backup(t.Context(), "root", backup); err == nil || !strings.Contains(err.Error(), "exists already") {
		t.Errorf("a second backup to the same folder: %v", err)
	}
	lost := lt.Append(t, l, lt.Denial("ci", "a"))
	must(l.RotateKey(t.Context(), "root"))

	_, err := ledger.Open(t.Context(), place(t, backup))
	wantError(t, err, ledger.ErrForked, "it is a backup")
	_, err = ledger.Restore(t.Context(), ledger.RestoreOptions{StateDir: dir, From: backup})
	wantError(t, err, ledger.ErrInUse, "stop the gateway")
	check(t, l.Close())

	for name, target := range map[string]string{"over the log": dir, "into a new folder": filepath.Join(t.TempDir(), "new")} {
		t.Run(name, func(t *testing.T) {
			restored := must(ledger.Restore(t.Context(), ledger.RestoreOptions{StateDir: target, From: backup, By: "root", Trust: before}))
			l := lt.Open(t, ledger.Options{StateDir: target})
			must(lt.Append(t, l, lt.Denial("ci", "a")).Verify(restored.Key))
			report := must(l.Verify(t.Context(), before, nil))
			if l.Origin() == origin || restored.Records != size || !slices.Equal(report.Restores, []int64{size}) {
				t.Errorf("got %+v and %+v", restored, report)
			}
			_, err := l.Verify(t.Context(), lt.Trust(t, l, lost), nil)
			wantError(t, err, audit.ErrInvalid, "a backup of 303 records was restored")
			copies := must(l.Erase(t.Context(), run.Leaf.ID, asked)).Copies
			if target == dir {
				lt.Verify(t, lt.Open(t, ledger.Options{StateDir: restored.Aside, DatabaseURL: replaced}), lost)
				if !slices.Equal(copies, []string{filepath.Base(restored.Aside)}) {
					t.Errorf("the erasure names the copies %v", copies)
				}
			}
		})
	}
}

func TestOlderCopyPutInPlaceCanBeRestoredFromThere(t *testing.T) {
	l, dir := newFileLog(t)
	kept := lt.Append(t, l, lt.Denial("ci", "a"))
	check(t, l.Close())
	older := must(os.ReadFile(database(dir)))
	l = lt.Open(t, ledger.Options{StateDir: dir})
	lt.Append(t, l, lt.Denial("ci", "a"))
	check(t, errors.Join(l.Close(), os.WriteFile(database(dir), older, 0o600)))
	must(ledger.Restore(t.Context(), ledger.RestoreOptions{StateDir: dir, From: dir}))
	lt.Verify(t, lt.Open(t, ledger.Options{StateDir: dir}), kept)
}

func TestBadBackupChangesNothing(t *testing.T) {
	l, dir := newLog(t)
	backup := t.TempDir()
	lt.Fill(t, l, 5, denials)
	must(l.Backup(t.Context(), "root", backup))
	receipt := lt.Append(t, l, lt.Denial("ci", "a"))
	check(t, l.Close())
	edited, keyless := storetest.CopyFolder(t, backup), storetest.CopyFolder(t, backup)
	tamper(t, edited, "DELETE FROM records WHERE seq = 2")
	check(t, os.RemoveAll(filepath.Join(keyless, "keys")))
	for from, want := range map[string]string{edited: "record 2: it is missing", keyless: "cannot read the log's key", t.TempDir(): "holds no audit.db"} {
		if _, err := ledger.Restore(t.Context(), ledger.RestoreOptions{StateDir: dir, From: from}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	lt.Verify(t, lt.Open(t, ledger.Options{StateDir: dir}), receipt)
}
