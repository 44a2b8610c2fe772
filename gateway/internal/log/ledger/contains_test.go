package ledger_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func TestSearchFindsTextWhereverItIsStored(t *testing.T) {
	type object = map[string]any
	encode := func(v any) []byte { return must(json.Marshal(v)) }
	for _, text := range []string{"needle", `rm -rf "/a b" <é>\`, "two\nlines", "/"} {
		binary := base64.StdEncoding.EncodeToString([]byte("\xff" + text))
		half := len(text) / 2
		places := map[string]struct {
			in                string
			decision, outcome object
			chunks            []string
		}{
			"code":            {in: "code", decision: object{"code": []byte("# " + text)}},
			"arguments":       {in: "command", decision: object{"input": encode(object{"request": object{"program": object{"args": strings.Split("sudo "+text, " ")}}})}},
			"a path":          {in: "command", decision: object{"input": encode(object{"transfer": object{"path": "a" + text}})}},
			"an entry":        {in: "files", decision: object{"input": encode(object{"transfer": object{"entries": []object{{"path": text}}}})}},
			"a file":          {in: "files", decision: object{"files": encode(object{"files": []object{{"path": "a", "content": text}}})}},
			"a binary file":   {in: "files", decision: object{"files": encode(object{"files": []object{{"path": "a", "content": binary, "encoding": "base64"}}})}},
			"input":           {in: "stdin", decision: object{"files": encode(object{"stdin": text})}},
			"output":          {in: "stdout", outcome: object{"output": encode(object{"stdout": text})}},
			"binary errors":   {in: "stderr", outcome: object{"output": encode(object{"stderr": binary, "stderr_encoding": "base64"})}},
			"a small upload":  {in: "upload", outcome: object{"detail": encode(object{"upload": text})}},
			"a cell's result": {in: "results", outcome: object{"results": []byte(strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(string(encode([]string{text}))))}},
			"two chunks":      {in: "stdout", chunks: []string{"x" + text[:half], text[half:], "y"}},
			"nowhere":         {chunks: []string{text[:half], "x", text[half+1:]}},
		}
		l, _ := newLog(t)
		ids := map[string]string{}
		for name, place := range places {
			run := lt.Run("ci", "1")
			outcome := lt.Outcome(run, "exited", "")
			for payloads, more := range map[*ledger.Entry]object{&run: place.decision, &outcome: place.outcome} {
				for name, payload := range more {
					payloads.Payloads[name] = payload.([]byte)
				}
			}
			lt.Append(t, l, run)
			offset := 0
			for _, piece := range place.chunks {
				// Each is recorded twice, as after a commit that failed and had persisted.
				lt.Append(t, l, ledger.Chunk(run.Leaf, "stdout", int64(offset), []byte(piece)), ledger.Chunk(run.Leaf, "stdout", int64(offset), []byte(piece)))
				offset += len(piece)
			}
			lt.Append(t, l, outcome)
			ids[run.Leaf.ID] = name
		}
		found := must(l.List(t.Context(), audit.Filter{Contains: text})).Records
		for _, record := range found {
			name := ids[record.Leaf.ID]
			if delete(ids, record.Leaf.ID); record.Summary.Match.In != places[name].in {
				t.Errorf("%q in %s: got %+v", text, name, record.Summary.Match)
			}
		}
		if len(found) != len(places)-1 {
			t.Errorf("%q was not found in %v", text, ids)
		}
		must(l.Erase(t.Context(), found[0].Leaf.ID, asked))
		if again := must(l.List(t.Context(), audit.Filter{Contains: text})).Records; len(again) != len(found)-1 {
			t.Errorf("%q is found %d times after an erasure", text, len(again))
		}
	}
}

func TestASearchGoesOnFromWhereItsTimeRanOut(t *testing.T) {
	l, _ := newLog(t)
	lt.Fill(t, l, 700, func(i int) []ledger.Entry {
		run := lt.Run("ci", "1")
		return []ledger.Entry{run, lt.Outcome(run, "exited", fmt.Sprintf("[%d]", i%300))}
	})
	for _, oldest := range []bool{false, true} {
		f := audit.Filter{Contains: "[7]", Oldest: oldest}
		l.SetSearchStep(1 << 62)
		want := must(l.List(t.Context(), f))
		l.SetSearchStep(0)
		var got []audit.Record
		steps := []int64{}
		for more := true; more; more = f.Cursor != "" {
			page := must(l.List(t.Context(), f))
			got, steps, f.Cursor = append(got, page.Records...), append(steps, page.Searched), page.Next
		}
		same := slices.EqualFunc(want.Records, got, func(a, b audit.Record) bool { return a.Index == b.Index })
		if len(got) != 3 || !same || len(steps) < 5 || !slices.IsSorted(steps) || steps[len(steps)-1] != want.Size {
			t.Errorf("found %d of %d, in the steps %v of %d", len(got), len(want.Records), steps, want.Size)
		}
	}
}
