package forward

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

// sink accepts batches only while its answer is 200.
type sink struct {
	mu      sync.Mutex
	answer  int
	refused int
	indexes []int64
	last    Batch
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.URL.Path == "/elsewhere":
	case r.Header.Get("Authorization") != "Bearer secret":
		w.WriteHeader(http.StatusUnauthorized)
	case s.answer != http.StatusOK || json.NewDecoder(r.Body).Decode(&s.last) != nil:
		s.refused++
		http.Redirect(w, r, "/elsewhere", s.answer)
	default:
		for _, record := range s.last.Records {
			s.indexes = append(s.indexes, record.Index)
		}
	}
}

func (s *sink) with(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDeadSinkMeansLagAndNeverLoss(t *testing.T) {
	s, dir := &sink{}, t.TempDir()
	server := httptest.NewTLSServer(s)
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	o := Options{URL: server.URL, TokenFile: file(t, "\ufeffsecret\r\n"), CAFile: file(t, string(authority)), Interval: time.Millisecond}
	// Each round is a gateway's life, in which the sink fails and then recovers.
	for _, failure := range []int{http.StatusServiceUnavailable, http.StatusFound} {
		l := lt.Open(t, ledger.Options{StateDir: dir})
		s.with(func() { s.answer, s.refused = failure, 0 })
		lt.Fill(t, l, 600, func(int) []ledger.Entry { return []ledger.Entry{lt.Denial("ci", "a")} })
		f, err := New(l, o)
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { f.Run(ctx) })
		lt.Eventually(t, "the sink has refused twice", func() (ok bool) { s.with(func() { ok = s.refused > 1 }); return ok })
		if status, err := f.Status(ctx); err != nil || !status.Failing || status.Lag < 600 {
			t.Errorf("while the sink answers %d: %+v, %v", failure, status, err)
		}
		s.with(func() { s.answer = http.StatusOK })
		lt.Eventually(t, "the lag is gone", func() bool { status, err := f.Status(ctx); return err == nil && status == audit.Forwarding{} })
		stop()
		running.Wait()
		c, err := audit.ParseCheckpoint([]byte(s.last.Checkpoint))
		if err != nil || c.Verify(*lt.Trust(t, l).Key) != nil || c.Size != int64(len(s.indexes)) || s.last.Records[0].Payloads != nil {
			t.Errorf("the last batch has the checkpoint %q, after %d records", s.last.Checkpoint, len(s.indexes))
		}
		l.Close()
	}
	for i, index := range s.indexes {
		if index != int64(i) || len(s.indexes) != 1201 {
			t.Fatalf("record %d of %d has the index %d", i, len(s.indexes), index)
		}
	}
}

// New contacts nothing, so these are refused unsent.
func TestBadOptions(t *testing.T) {
	const good = "https://sink.invalid/"
	for want, o := range map[string]Options{
		"must begin with https://": {URL: "sink.invalid"},
		"must use https":           {URL: "http://127.0.0.1.invalid/"},
		"user or password":         {URL: "https://a:b@sink.invalid/"},
		"cannot read the sink's":   {URL: good, TokenFile: filepath.Join(t.TempDir(), "none")},
		"alone, on one line":       {URL: good, TokenFile: file(t, "a\nX-Other: b")},
		"no PEM certificate":       {URL: good, CAFile: file(t, "text")},
	} {
		if _, err := New(nil, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
