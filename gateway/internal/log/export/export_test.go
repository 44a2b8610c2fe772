package export

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sample holds the key record, a run, its outcome, an erased denial and the erasure.
func sample(t *testing.T) (l *ledger.Ledger, run, denial ledger.Entry) {
	l, run, denial = lt.Open(t, ledger.Options{}), lt.Run("ci", "print(1)"), lt.Denial("ci", "network.none")
	lt.Append(t, l, run, lt.Outcome(run, "timeout", "1"), denial)
	must(l.Erase(t.Context(), denial.Leaf.ID, ledger.EraseOptions{By: "root", Reason: "asked"}))
	return l, run, denial
}

func export(t *testing.T, l *ledger.Ledger, format string) []byte {
	var out bytes.Buffer
	var done, total int64
	must(0, must(Plan(format, audit.Filter{})).Write(t.Context(), &out, l.Reader, func(d, n int64) { done, total = d, n }))
	if done == 0 || done != total {
		t.Errorf("progress ended at %d of %d", done, total)
	}
	return out.Bytes()
}

func objects(data []byte) (list []object) {
	for line := range bytes.Lines(data) {
		list = append(list, nil)
		must(0, json.Unmarshal(line, &list[len(list)-1]))
	}
	return list
}

func wantMembers(t *testing.T, got, want object) {
	t.Helper()
	for name, value := range objects(must(json.Marshal(want)))[0] {
		if diff := cmp.Diff(value, got[name]); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestOPA(t *testing.T) {
	l, run, denial := sample(t)
	events := objects(export(t, l, "OPA"))
	if len(events) != 2 {
		t.Fatalf("got %d events", len(events))
	}
	wantMembers(t, events[0], object{
		"decision_id": run.Leaf.ID, "path": "sallyport/decision", "erased": nil,
		"input": json.RawMessage(run.Payloads[audit.PayloadInput]), "result": json.RawMessage(run.Payloads[audit.PayloadMessages]),
	})
	wantMembers(t, events[1], object{
		"decision_id": denial.Leaf.ID, "input": nil, "erased": []string{"/input"},
		"result": json.RawMessage(`{"allow":false,"violations":[{"rule":"network.none"}]}`),
	})
}

func TestOCSF(t *testing.T) {
	l, _, _ := sample(t)
	events := objects(export(t, l, OCSF))
	for i, want := range []object{
		{"type_uid": 600303, "status_id": 1},
		{"type_uid": 600301, "status_id": 1, "action_id": 1, "actor": object{"user": object{"name": "ci"}}},
		{"type_uid": 600399, "status_code": "timeout"},
		{"type_uid": 600301, "status_id": 2, "action_id": 2, "status_detail": "network.none"},
		{"type_uid": 600304},
	} {
		want["class_uid"], want["category_uid"] = 6003, 6
		wantMembers(t, events[i], want)
		wantMembers(t, events[i]["metadata"].(object), object{"version": "1.4.0", "profiles": []string{"security_control"}})
		for required := range strings.FieldsSeq("activity_id severity_id time metadata actor api src_endpoint") {
			if events[i][required] == nil {
				t.Errorf("event %d lacks %s", i, required)
			}
		}
	}
}

func TestHostileTextStaysTextInCSV(t *testing.T) {
	l := lt.Open(t, ledger.Options{})
	tests := [][2]string{
		{"=1+1", "'=1+1"}, {"+1", "'+1"}, {"-1", "'-1"}, {"@SUM(1)", "'@SUM(1)"}, {"＝1", "'＝1"}, {"  =1", "  '=1"}, {"a;=1", "a;'=1"},
		{"\t=1", `\t=1`}, {"a\r\n=1", `a\r\n=1`}, {`","=1`, `","=1`}, {"\x1b[2J\u202e", `\x1b[2J\u202e`}, {"<b>é-1</b>", "<b>é-1</b>"},
	}
	for _, test := range tests {
		s := test[0]
		lt.Append(t, l, ledger.Entry{Leaf: audit.Leaf{
			ID: s, Kind: s, Principal: s, Door: s, Action: s, Verdict: s, Status: s, Parent: s, Image: s, Policy: s,
			Rules: []string{s}, Warnings: []string{s}, Exceptions: []string{s},
		}})
	}
	data := export(t, l, CSV)
	rows := must(csv.NewReader(bytes.NewReader(data)).ReadAll())
	if len(rows) != len(tests)+2 || bytes.Count(data, []byte("\n")) != len(rows) || rows[0][4] != "principal" {
		t.Fatalf("got\n%s", data)
	}
	for i, test := range tests {
		if diff := cmp.Diff(slices.Repeat([]string{test[1]}, 13), rows[i+2][2:15]); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEvidence(t *testing.T) {
	l, run, _ := sample(t)
	must(l.RotateKey(t.Context(), "root"))
	packed, trust := export(t, l, Evidence), lt.Trust(t, l, must(l.Prove(t.Context(), run.Leaf.ID)))
	plain := string(must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(packed))))))
	for _, good := range []string{string(packed), plain, "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n") + "\r\n"} {
		if diff := cmp.Diff(lt.Verify(t, l, trust.Receipts...), must(audit.VerifyEvidence(strings.NewReader(good), trust, nil))); diff != "" {
			t.Error(diff)
		}
	}
	lines := strings.SplitAfter(plain, "\n")
	without := func(i int) string { return strings.Join(slices.Delete(slices.Clone(lines), i, i+1), "") }
	for name, test := range map[string]struct{ text, want string }{
		"edited leaf":    {strings.Replace(plain, "timeout", "exited", 1), "not those of the checkpoint"},
		"edited code":    {strings.Replace(plain, "cHJpbnQoMSk=", "cHJpbnQoMik=", 1), `payload "code" of record 1`},
		"second code":    {strings.Replace(plain, `"code":"cHJp`, `"code":"AAAA","code":"cHJp`, 1), "duplicate"},
		"unknown member": {strings.Replace(plain, `{"index":1,`, `{"index":1,"Leaf":"x",`, 1), "unknown"},
		"removed":        {without(3), "record 2 is missing"},
		"no checkpoint":  {without(7), "ends before its checkpoint"},
		"shortened":      {without(6), "has 5 records"},
		"added after":    {plain + lines[2], "does not end cleanly"},
		"cut short":      {string(packed[:len(packed)-4]), "does not end cleanly"},
	} {
		if _, err := audit.VerifyEvidence(strings.NewReader(test.text), trust, nil); !errors.Is(err, audit.ErrInvalid) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
	if _, err := audit.VerifyEvidence(bytes.NewReader(export(t, l, OCSF)), trust, nil); !errors.Is(err, audit.ErrNotEvidence) {
		t.Errorf("another format: %v", err)
	}
}

func TestPlanRefuses(t *testing.T) {
	for _, test := range []struct {
		format string
		filter audit.Filter
		want   error
	}{
		{"xml", audit.Filter{}, ErrFormat},
		{OPA, audit.Filter{Kind: audit.KindToken}, audit.ErrBadFilter},
		{CSV, audit.Filter{Limit: 5}, audit.ErrBadFilter},
	} {
		if _, err := Plan(test.format, test.filter); !errors.Is(err, test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestDryRunsAndOmissionsAreMarked(t *testing.T) {
	l, run, allowed, denied := lt.Open(t, ledger.Options{}), lt.Run("ci", "1"), lt.Run("ci", "1"), lt.Denial("ci", "a")
	run.Leaf.Partial = []string{audit.PartialEnv, audit.PartialUpload}
	allowed.Leaf.Executes, allowed.Leaf.DryRun, denied.Leaf.DryRun = false, true, true
	chunk := ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindChunk, Parent: run.Leaf.ID}, Payloads: map[string][]byte{audit.PayloadStdin: {1}}}
	lt.Append(t, l, run, chunk, allowed, denied)
	opa, ocsf := objects(export(t, l, OPA)), objects(export(t, l, OCSF))[1:]
	rows := must(csv.NewReader(bytes.NewReader(export(t, l, CSV))).ReadAll())
	if len(opa) != 3 || len(ocsf) != 3 || len(rows) != 5 {
		t.Fatalf("got %d, %d and %d lines", len(opa), len(ocsf), len(rows))
	}
	wantMembers(t, opa[0], object{"custom": object{"dry_run": false, "partial": run.Leaf.Partial}})
	wantMembers(t, ocsf[0], object{"activity_name": "Create", "disposition": "Allowed"})
	for i := 1; i < 3; i++ {
		wantMembers(t, opa[i], object{"custom": object{"dry_run": true}})
		wantMembers(t, ocsf[i], object{"activity_name": "Dry run", "disposition": "Logged"})
		wantMembers(t, ocsf[i]["unmapped"].(object), object{"dry_run": true})
	}
	for i, want := range []string{"dry_run,partial", "false,", "false,env upload", "true,", "true,"} {
		if got := strings.Join(rows[i][16:], ","); got != want {
			t.Errorf("row %d ends in %q, want %q", i, got, want)
		}
	}
}
