package ledger_test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func payload(t *testing.T, l *ledger.Ledger, id, name string) string {
	t.Helper()
	var whole strings.Builder
	check(t, l.WritePayload(t.Context(), &whole, id, name))
	return whole.String()
}

// chunked records a run whose standard input is data, in chunks of 1 MiB.
func chunked(t *testing.T, l *ledger.Ledger, data []byte) (run, outcome ledger.Entry) {
	run = lt.Run("ci", "1")
	lt.Append(t, l, run)
	for offset := 0; offset < len(data); offset += 1 << 20 {
		lt.Append(t, l, ledger.Chunk(run.Leaf, audit.PayloadStdin, int64(offset), data[offset:min(offset+1<<20, len(data))]))
	}
	outcome = lt.Outcome(run, "exited", "out")
	outcome.Chunks = []ledger.Entry{ledger.Chunk(run.Leaf, audit.PayloadStderr, 0, []byte("tail"))}
	lt.Append(t, l, outcome)
	return run, outcome
}

func TestChunksMakeOnePayload(t *testing.T) {
	l, _ := newLog(t)
	data := noise(2<<20 + 5)
	run, outcome := chunked(t, l, data)
	for _, id := range []string{run.Leaf.ID, outcome.Leaf.ID} {
		for name, want := range map[string]string{"stdin": string(data), "stdout": "out", "stderr": "tail", "code": "1"} {
			if got := payload(t, l, id, name); got != want {
				t.Errorf("%s: got %d bytes, want %d", name, len(got), len(want))
			}
		}
		wantError(t, l.WritePayload(t.Context(), io.Discard, id, "upload"), ledger.ErrNoPayload, `"upload"`)
	}
	if names := strings.Join(must(l.StreamNames(t.Context(), run.Leaf.ID)), " "); names != "stdin stdout stderr" {
		t.Errorf("got the streams %q", names)
	}
	if page := must(l.ListKinds(t.Context(), audit.Filter{Parent: run.Leaf.ID}, nil)); len(page.Records) != 1 {
		t.Errorf("a list shows %d records beside the outcome", len(page.Records)-1)
	}
	if page := must(l.ListKinds(t.Context(), audit.Filter{Kind: audit.KindChunk}, nil)); len(page.Records) != 4 {
		t.Errorf("a list of chunks has %d", len(page.Records))
	}
	lt.Verify(t, l)
}

func TestRepeatedChunksOverlapAndGapsShow(t *testing.T) {
	l, _ := newLog(t)
	run := lt.Run("ci", "1")
	chunk := func(offset int64, text string) ledger.Entry {
		return ledger.Chunk(run.Leaf, audit.PayloadStdout, offset, []byte(text))
	}
	lt.Append(t, l, run, chunk(0, "ab"), chunk(0, "abcd"), chunk(0, "ab"), chunk(4, "e"))
	if got := payload(t, l, run.Leaf.ID, audit.PayloadStdout); got != "abcde" {
		t.Errorf("got %q", got)
	}
	lt.Append(t, l, chunk(7, "h"))
	wantError(t, l.WritePayload(t.Context(), io.Discard, run.Leaf.ID, audit.PayloadStdout), audit.ErrInvalid, "2 bytes")
}

func TestAPayloadWhoseEndIsMissingSaysSo(t *testing.T) {
	l, _ := newLog(t)
	run := lt.Run("ci", "1")
	outcome := lt.Outcome(run, "exited", "")
	outcome.Payloads[audit.PayloadOutput] = []byte(`{"stdout": "/w==", "stdout_encoding": "base64", "stdout_bytes": 9}`)
	lt.Append(t, l, run, outcome)
	var got bytes.Buffer
	wantError(t, l.WritePayload(t.Context(), &got, run.Leaf.ID, audit.PayloadStdout), ledger.ErrPayloadCut, "1 of 9 bytes")
	if got.String() != "\xff" {
		t.Errorf("got %q", &got)
	}
}

func TestChunksAreErasedAndExpireWithTheirDecision(t *testing.T) {
	for name, remove := range map[string]func(*ledger.Ledger, audit.Record) error{
		"erasure": func(l *ledger.Ledger, chunk audit.Record) error {
			_, err := l.Erase(t.Context(), chunk.Leaf.ID, ledger.EraseOptions{Reason: "asked"})
			return err
		},
		"retention": func(l *ledger.Ledger, chunk audit.Record) error {
			_, err := l.Expire(t.Context(), chunk.Leaf.Time)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, _ := newLog(t)
			run, _ := chunked(t, l, noise(6<<20))
			check(t, remove(l, must(l.List(t.Context(), audit.Filter{Kind: audit.KindChunk, Oldest: true})).Records[0]))
			wantError(t, l.WritePayload(t.Context(), io.Discard, run.Leaf.ID, audit.PayloadStdin), ledger.ErrErased, run.Leaf.ID)
			if report := lt.Verify(t, l); report.Erased != 9 {
				t.Errorf("%d records were erased, want the decision, 7 chunks and the outcome", report.Erased)
			}
			if erasures := must(l.List(t.Context(), audit.Filter{Kind: audit.KindErasure})).Records; len(erasures) != 2 {
				t.Errorf("6 MiB were erased in %d commits", len(erasures))
			}
		})
	}
}

func TestAPredicateIsStoredOnce(t *testing.T) {
	l, dir := newLog(t)
	predicate := []byte(`{"critical": 3}`)
	digest, encoded := fmt.Sprintf("%x", sha256.Sum256(predicate)), 0
	for _, writer := range []*ledger.Ledger{l, l, lt.Open(t, ledger.Options{StateDir: dir})} {
		check(t, writer.StorePredicate(t.Context(), digest, func() ([]byte, error) { encoded++; return predicate, nil }))
	}
	if got := must(l.Predicate(t.Context(), digest)); encoded != 1 || !bytes.Equal(got, predicate) {
		t.Errorf("encoded %d times, and read back %q", encoded, got)
	}
	if err := l.StorePredicate(t.Context(), "00", func() ([]byte, error) { return predicate, nil }); err == nil {
		t.Error("a predicate was stored under another's digest")
	}
	lt.Verify(t, l)
}

func TestRecordedBytesCountForADay(t *testing.T) {
	var hours atomic.Int64
	start := time.Date(2027, 1, 1, 0, 30, 0, 0, time.UTC)
	l := lt.Open(t, ledger.Options{Now: func() time.Time { return start.Add(time.Duration(hours.Load()) * time.Hour) }})
	chunked(t, l, noise(1<<20))
	hours.Store(5)
	chunked(t, l, noise(2<<20))
	for _, c := range []struct {
		hour, limit, mib int64
		wait             time.Duration
	}{
		{5, 4 << 20, 3, 0},
		{5, 3 << 20, 3, 18*time.Hour + 30*time.Minute},
		{5, 1 << 20, 3, 23*time.Hour + 30*time.Minute},
		{24, 3 << 20, 2, 0},
		{29, 0, 0, 0},
	} {
		hours.Store(c.hour)
		if bytes, wait := l.RecordedBytes("ci", c.limit); bytes>>20 != c.mib || wait != c.wait {
			t.Errorf("%+v: got %d bytes, and %v to wait", c, bytes, wait)
		}
	}
	if bytes, _ := l.RecordedBytes("another", 0); bytes != 0 {
		t.Errorf("another principal has %d bytes", bytes)
	}
}
