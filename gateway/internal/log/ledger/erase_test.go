package ledger_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
)

var asked = ledger.EraseOptions{By: "root", Reason: "asked"}

func allFiles(t *testing.T, dir string) (content []byte) {
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := fs.ReadFile(os.DirFS(dir), path) // a temporary file may be gone by now
			content = append(content, data...)
		}
		return err
	}))
	return content
}

// Payloads are stored encrypted, so a marker never shows. What must vanish is the secret that opens them.
func TestErasureLeavesNoMarkerAndNoSecretInAnyFile(t *testing.T) {
	l, dir := newFileLog(t)
	const marker = "MARKER-0f3a9c"
	runs := make([]ledger.Entry, 400)
	lt.Fill(t, l, len(runs), func(i int) []ledger.Entry {
		runs[i] = lt.Run("ci", marker+strings.Repeat(rand.Text(), i%50))
		return []ledger.Entry{runs[i], lt.Outcome(runs[i], "exited", marker)}
	})
	receipt := must(l.Prove(t.Context(), runs[0].Leaf.ID))
	db := rawDatabase(t, dir)
	var secrets [][]byte
	before := allFiles(t, dir)
	for i := 0; i < len(runs); i += 7 {
		outcome := must(l.List(t.Context(), audit.Filter{Parent: runs[i].Leaf.ID})).Records[0]
		for _, id := range []string{runs[i].Leaf.ID, outcome.Leaf.ID} {
			var secret []byte
			check(t, db.QueryRow("SELECT secret FROM records WHERE id = ?", id).Scan(&secret))
			if secrets = append(secrets, secret); !bytes.Contains(before, secret) {
				t.Fatal("the search does not find a secret that is there")
			}
		}
		if got := must(l.Erase(t.Context(), runs[i].Leaf.ID, asked)); got.Records != 2 {
			t.Fatalf("got %+v", got)
		}
	}
	after := allFiles(t, dir)
	for i, gone := range append(secrets, []byte(marker)) {
		if bytes.Contains(after, gone) {
			t.Errorf("secret %d is still in the state folder", i)
		}
	}
	if erased := must(l.Get(t.Context(), runs[0].Leaf.ID)); !erased.Erased || erased.Payloads != nil || erased.Salts != nil {
		t.Errorf("got %+v", erased)
	}
	if kept := must(l.Get(t.Context(), runs[1].Leaf.ID)); !bytes.HasPrefix(kept.Payloads[audit.PayloadCode], []byte(marker)) {
		t.Errorf("a neighbour lost its code: %+v", kept)
	}
	if report := lt.Verify(t, l, receipt); report.Erased != int64(len(secrets)) {
		t.Errorf("got %+v", report)
	}
}

func TestErasureCoversAllThatBelongsToADecision(t *testing.T) {
	l, _ := newLog(t)
	sandbox, exec, other := lt.Run("ci", "1"), lt.Run("ci", "2"), lt.Denial("ci", "a")
	exec.Leaf.Parent = sandbox.Leaf.ID
	shadow := ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindShadow, Parent: exec.Leaf.ID}, Payloads: map[string][]byte{audit.PayloadMessages: []byte("quote")}}
	read := ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindAccess, ID: "read", Parent: sandbox.Leaf.ID}, Payloads: must(ledger.Detail("kept"))}
	end := lt.Outcome(sandbox, "exited", "")
	lt.Append(t, l, sandbox, exec, other, shadow, read, end)
	_, err := l.Erase(t.Context(), sandbox.Leaf.ID, asked)
	wantError(t, err, ledger.ErrRunning, exec.Leaf.ID)
	lt.Append(t, l, lt.Outcome(exec, "exited", ""))

	_, err = l.Erase(t.Context(), sandbox.Leaf.ID, ledger.EraseOptions{Reason: " "})
	wantError(t, err, ledger.ErrNoReason, "reason")
	_, err = l.Erase(t.Context(), "read", asked)
	wantError(t, err, ledger.ErrNotErasable, "access")
	_, err = l.Erase(t.Context(), "none", asked)
	wantError(t, err, ledger.ErrNotFound, "none")
	for _, want := range []int{5, 0} {
		if got := must(l.Erase(t.Context(), end.Leaf.ID, asked)); got.Records != want || got.Decision != sandbox.Leaf.ID {
			t.Errorf("got %+v, want %d records", got, want)
		}
	}
	for id, want := range map[string]bool{sandbox.Leaf.ID: true, exec.Leaf.ID: true, other.Leaf.ID: false, "read": false} {
		if got := must(l.Erased(t.Context(), id)); got != want {
			t.Errorf("%s: erased is %v", id, got)
		}
	}
	record, _, err := l.Last(t.Context(), audit.KindErasure)
	if err != nil || record.Leaf.Principal != "root" || record.Leaf.Parent != sandbox.Leaf.ID || string(record.Payloads[audit.PayloadDetail]) != `{"reason":"asked"}` {
		t.Errorf("got %+v, %v", record, err)
	}
	_, err = l.Append(t.Context(), shadow)
	wantError(t, err, ledger.ErrUnavailable, "were erased")
	lt.Verify(t, l)
}

func TestErasureDuringVerificationIsNotAnError(t *testing.T) {
	l, _ := newLog(t)
	lt.Fill(t, l, 300, denials)
	last := lt.Denial("ci", "a")
	lt.Append(t, l, last)
	report := must(l.Verify(t.Context(), lt.Trust(t, l), func(done, _ int64) {
		if done == 1 {
			must(l.Erase(t.Context(), last.Leaf.ID, asked))
		}
	}))
	if report.Erased != 1 || report.Records != 303 {
		t.Errorf("got %+v", report)
	}
}

func TestRetention(t *testing.T) {
	start := time.Now()
	l := lt.Open(t, ledger.Options{Now: func() time.Time { return start.Add(48 * time.Hour) }})
	at := func(e ledger.Entry, hours time.Duration) ledger.Entry {
		e.Leaf.Time = start.Add(hours * time.Hour)
		return e
	}
	old, young, exec := lt.Run("ci", "1"), lt.Denial("ci", "a"), lt.Denial("ci", "a")
	exec.Leaf.Parent = old.Leaf.ID
	outcome := lt.Outcome(old, "exited", "")
	policy := ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindPolicy, ID: "policy"}, Payloads: map[string][]byte{audit.PayloadRevision: []byte("rules")}}
	// The young record comes first, as after a clock was set back.
	lt.Append(t, l, at(young, 40), at(policy, 0), at(old, 1), at(exec, 30), at(outcome, 30))
	lt.Fill(t, l, 700, func(int) []ledger.Entry { return []ledger.Entry{at(lt.Denial("ci", "a"), 2)} })
	for _, want := range []int{702, 0} {
		if got := must(l.Expire(t.Context(), start.Add(24*time.Hour))); got != want {
			t.Errorf("erased %d, want %d", got, want)
		}
	}
	for id, want := range map[string]bool{old.Leaf.ID: true, outcome.Leaf.ID: true, young.Leaf.ID: false, exec.Leaf.ID: false, "policy": false} {
		if got := must(l.Erased(t.Context(), id)); got != want {
			t.Errorf("%s: erased is %v", id, got)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() { l.RunRetention(ctx, time.Hour); close(stopped) }()
	lt.Eventually(t, "the young record expires", func() bool { return must(l.Erased(t.Context(), young.Leaf.ID)) })
	stop()
	<-stopped
	if report := lt.Verify(t, l); report.Erased != 704 {
		t.Errorf("got %+v", report)
	}
}

func TestLocalCommandsGetThroughUnderLoad(t *testing.T) {
	gateway, dir := newLog(t)
	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	for range 16 {
		callers.Go(func() {
			for !stop.Load() {
				e := lt.Denial("ci", "a")
				must(gateway.Append(t.Context(), e))
				must(gateway.Erased(t.Context(), e.Leaf.ID))
			}
		})
	}
	for range 3 {
		e := lt.Denial("ci", "a")
		receipt := lt.Append(t, gateway, e)
		command := lt.Open(t, ledger.Options{StateDir: dir})
		must(command.Erase(t.Context(), e.Leaf.ID, asked))
		must(command.RotateKey(t.Context(), "root"))
		backup := t.TempDir()
		must(command.Backup(t.Context(), "root", backup))
		check(t, command.Close())
		for _, folder := range []string{dir, backup} {
			must(ledger.VerifyFolder(t.Context(), folder, storetest.URL(t, folder), audit.Trust{Receipts: []audit.Receipt{receipt}}, nil))
		}
	}
}
