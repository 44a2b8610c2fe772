package export

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

// selection returns the unpacked lines of the evidence for a filter.
func selection(t *testing.T, l *ledger.Ledger, f audit.Filter) []string {
	t.Helper()
	var zipped bytes.Buffer
	must(0, must(Plan(Evidence, f)).Write(t.Context(), &zipped, l.Reader, nil))
	return slices.Collect(strings.Lines(string(must(io.ReadAll(must(gzip.NewReader(&zipped)))))))
}

func verifyLines(lines []string, trust audit.Trust) (ids []string, report audit.Report, err error) {
	report, err = audit.ReadEvidence(strings.NewReader(strings.Join(lines, "")), trust, nil, func(r audit.Record) error {
		if r.Leaf.Kind == audit.KindDecision || r.Leaf.Kind == audit.KindOutcome {
			ids = append(ids, r.Leaf.ID)
		}
		return nil
	})
	return ids, report, err
}

func TestAnySelectionVerifiesAgainstAnyEarlierCheckpointAndKey(t *testing.T) {
	l, r := lt.Open(t, ledger.Options{}), rand.New(rand.NewPCG(1, 2))
	first, tasks := lt.Trust(t, l), map[string][]string{}
	var receipts []audit.Receipt
	for i := range 400 {
		task := fmt.Sprint(r.IntN(1 + r.IntN(60)))
		run := lt.Tagged(lt.Run("ci", "1"), "task="+task)
		outcome := lt.Outcome(run, "exited", "")
		receipts, tasks[task] = append(receipts, lt.Append(t, l, run, outcome)), append(tasks[task], run.Leaf.ID, outcome.Leaf.ID)
		if i%150 == 99 {
			must(l.RotateKey(t.Context(), "root"))
		}
	}
	for task, want := range tasks {
		trust := []audit.Trust{first, lt.Trust(t, l)}[r.IntN(2)]
		f := audit.Filter{Tags: audit.Tags{"task": task}}
		for range r.IntN(3) {
			receipt := receipts[r.IntN(len(receipts))]
			trust.Receipts, f.CheckpointSizes = append(trust.Receipts, receipt), append(f.CheckpointSizes, receipt.Index+1)
		}
		got, report, err := verifyLines(selection(t, l, f), trust)
		if err != nil || !slices.Equal(got, want) || report.Selection.Of != 804 || report.Selection.Filter != "tag=task%3D"+task || report.Unfinished != 0 {
			t.Fatalf("task %s: %d of %d records, %+v, %v", task, len(got), len(want), report, err)
		}
	}
	first.Receipts = receipts[200:201]
	if _, _, err := verifyLines(selection(t, l, audit.Filter{ID: tasks["0"][0]}), first); !errors.Is(err, audit.ErrInvalid) || !strings.Contains(err.Error(), "export it again") {
		t.Errorf("a checkpoint that cannot be compared: %v", err)
	}
}

func TestNoEditOfASelectionVerifies(t *testing.T) {
	l := lt.Open(t, ledger.Options{})
	run, piece := lt.Run("ci", "print('mine')"), bytes.Repeat([]byte("x"), 100<<10)
	outcome := lt.Outcome(run, "exited", "")
	outcome.Payloads[audit.PayloadOutput] = fmt.Appendf(nil, `{"stdout": "x", "stdout_bytes": %d}`, 3*len(piece))
	lt.Append(t, l, lt.Denial("other", "a"), run)
	for i := range 3 {
		lt.Append(t, l, lt.Denial("other", "a"), ledger.Chunk(run.Leaf, audit.PayloadStdout, int64(i*len(piece)), piece))
	}
	lt.Append(t, l, outcome, lt.Denial("other", "a"))
	good, trust := selection(t, l, audit.Filter{ID: outcome.Leaf.ID}), lt.Trust(t, l)
	if ids, _, err := verifyLines(good, trust); err != nil || len(ids) != 2 {
		t.Fatalf("%v, %v", ids, err)
	}
	edits := 0
	try := func(what string, i int, with ...string) {
		edits++
		if _, _, err := verifyLines(slices.Replace(slices.Clone(good), i, i+1, with...), trust); !errors.Is(err, audit.ErrInvalid) {
			t.Errorf("line %d %s: got %v", i, what, err)
		}
	}
	try("claims to be the whole log", 0, `{"format": "sallyport-evidence", "version": 1}`+"\n")
	for i, text := range good[1:] {
		var line struct {
			Index    int64
			Leaf     string
			Payloads map[string][]byte
			Hashes   [][]byte
		}
		must(0, json.Unmarshal([]byte(text), &line))
		swap := func(old, with []byte) string {
			return strings.Replace(text, base64.StdEncoding.EncodeToString(old), base64.StdEncoding.EncodeToString(with), 1)
		}
		try("is removed", i+1)
		try("is repeated", i+1, text, text)
		for name, payload := range line.Payloads {
			try("has another "+name, i+1, swap(payload, append([]byte("y"), payload[1:]...)))
			try("has no payloads", i+1, fmt.Sprintf(`{"index": %d, "leaf": %s}`+"\n", line.Index, must(json.Marshal(line.Leaf))))
		}
		for _, hash := range line.Hashes {
			try("has another hash", i+1, swap(hash, make([]byte, 32)))
		}
		if hash := tlog.RecordHash([]byte(line.Leaf)); strings.Contains(line.Leaf, `"chunk"`) {
			try("is a piece of the output, replaced by its hash", i+1, fmt.Sprintf(`{"skip_to": %d, "hashes": [%q]}`+"\n", line.Index+1, hash.String()))
		}
	}
	if edits < 40 {
		t.Errorf("only %d edits were tried", edits)
	}
}

func TestASelectionExplainsWhatWasErased(t *testing.T) {
	l := lt.Open(t, ledger.Options{})
	mine, theirs := lt.Denial("me", "a"), lt.Denial("them", "a")
	lt.Append(t, l, mine, theirs)
	for _, e := range []ledger.Entry{mine, theirs} {
		must(l.Erase(t.Context(), e.Leaf.ID, ledger.EraseOptions{By: "root", Reason: "a reason"}))
	}
	lines := selection(t, l, audit.Filter{Principal: "me"})
	if _, report, err := verifyLines(lines, lt.Trust(t, l)); err != nil || report.Erased != 1 || report.Payloads != 0 || strings.Contains(strings.Join(lines, ""), theirs.Leaf.ID) {
		t.Errorf("%+v, %v:\n%s", report, err, lines)
	}
	var out bytes.Buffer
	if err := must(Plan(Evidence, audit.Filter{Principal: "nobody"})).Write(t.Context(), &out, l.Reader, nil); !errors.Is(err, ledger.ErrNothingSelected) || out.Len() > 0 {
		t.Errorf("wrote %d bytes, and got %v", out.Len(), err)
	}
}

func TestASelectionNeedsEachChunkThatItsOutcomeCounts(t *testing.T) {
	for name, c := range map[string]struct {
		detail  string
		partial []string
		valid   bool
	}{
		"an upload that failed": {`{"upload_bytes": 1000000}`, []string{audit.PartialUpload}, true},
		"a short output":        {`{"stdout": "a", "stdout_bytes": 1}`, nil, true},
		"a small upload":        {`{"upload_bytes": 1}`, nil, false},
		"a small download":      {`{"download_bytes": 1024}`, nil, false},
	} {
		l, run := lt.Open(t, ledger.Options{}), lt.Run("ci", "1")
		outcome := lt.Outcome(run, "done", "")
		outcome.Leaf.Partial, outcome.Payloads[audit.PayloadDetail] = c.partial, []byte(c.detail)
		lt.Append(t, l, run, outcome)
		if _, _, err := verifyLines(selection(t, l, audit.Filter{ID: run.Leaf.ID}), lt.Trust(t, l)); (err == nil) != c.valid {
			t.Errorf("%s with no chunks: %v", name, err)
		}
	}
}
