package replay_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFiles(t testing.TB, files map[string]string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// replayLog is a real log with the built-in policy in it.
type replayLog struct {
	*admin.Admin
	log      *ledger.Ledger
	revision *policies.Revision
}

func newReplayLog(t testing.TB) replayLog {
	t.Helper()
	dir := writeFiles(t, map[string]string{"config.yaml": ""})
	local, err := admin.Open(dir, nil)
	must(t, err)
	local.Config.Database.URL = storetest.URL(t, dir)
	l := replayLog{Admin: local, log: ledgertest.Open(t, ledger.Options{StateDir: dir})}
	l.revision, err = site.Load(t.TempDir())
	must(t, err)
	ledgertest.Append(t, l.log, ledger.Entry{
		Leaf:     audit.Leaf{Kind: audit.KindPolicy, Action: "activate", Policy: l.revision.Digest()},
		Payloads: map[string][]byte{audit.PayloadRevision: l.revision.Bytes()},
	})
	return l
}

func (l replayLog) input(t testing.TB, principal, request string) policies.Input {
	// Without a state folder the image is taken as verified.
	author, err := admin.OpenForPolicy(t.TempDir(), nil)
	must(t, err)
	e, err := author.EvalRequest(t.Context(), t.TempDir(), suite.Case{Principal: principal, Request: []byte(request)}, time.Now())
	must(t, err)
	return *e.Input
}

// entry is the record of a decision on in.
func (l replayLog) entry(t testing.TB, in policies.Input) ledger.Entry {
	verdict, _ := l.revision.Evaluate(t.Context(), &in) // a failure is a verdict too
	leaf := audit.Leaf{
		Kind: audit.KindDecision, ID: ledger.NewID(), Principal: in.Principal.Name, Door: in.Door, Action: in.Action,
		Verdict: audit.VerdictDeny, Rules: policies.RuleIDs(verdict.Violations), Policy: l.revision.Digest(),
	}
	if verdict.Allow {
		leaf.Verdict = audit.VerdictAllow
	}
	input, _ := json.Marshal(in)
	messages, _ := json.Marshal(verdict)
	return ledger.Entry{Leaf: leaf, Payloads: map[string][]byte{audit.PayloadInput: input, audit.PayloadMessages: messages}}
}

func (l replayLog) run(t testing.TB, o replay.Options) (report client.ReplayReport, err error) {
	err = l.WithHistory(t.Context(), func(history replay.History) (err error) {
		report, err = replay.Run(t.Context(), history, o)
		return err
	})
	return report, err
}

const replayNoCurl = "package sallyport.site.no_curl\n\ndeny contains \"no\" if \"curl\" in input.command.programs\n"

func TestReplayTellsEachKindOfChangeApart(t *testing.T) {
	l := newReplayLog(t)
	record := func(principal, request string) string {
		entry := l.entry(t, l.input(t, principal, request))
		ledgertest.Append(t, l.log, entry)
		time.Sleep(2 * time.Millisecond) // Ids are ordered by the millisecond.
		return entry.Leaf.ID
	}
	var curls []string
	for range 4 {
		curls = append(curls, record("a", `{"command": ["curl"]}`))
	}
	other := record("b", `{"command": ["curl"]}`)
	greedy := record("a", `{"command": ["ls"], "limits": {"pids": 600}}`)
	opaque := record("a", `{"language": "shell", "code": "$X"}`)
	build := record("b", `{"command": ["make"]}`)
	worse := record("b", `{"command": ["curl"], "container": {"privileged": true}}`)
	record("a", `{"command": ["ls"]}`)
	_, err := l.log.Erase(t.Context(), record("a", `{"command": ["curl"]}`), ledger.EraseOptions{By: "admin", Reason: "test"})
	must(t, err)

	candidate := writeFiles(t, map[string]string{
		"no_curl.rego": replayNoCurl,
		"data.yaml":    "defaults: {ceilings: {pids: 600}}\nmodes: {command.opaque: warn}\nbuilds: []",
	})
	got, err := l.run(t, replay.Options{Candidate: candidate})
	want := client.ReplayReport{
		Candidate: got.Candidate, Replayed: 10, Unchanged: 1, NewlyDenied: 5, NewlyAllowed: 1, Changed: 3, Erased: 1,
		Differences: []client.Difference{
			{Change: "newly_allowed", Rule: "limits.pids", Principal: "a", Count: 1, Examples: []string{greedy}},
			{Change: "newly_denied", Rule: "site.no_curl", Principal: "a", Count: 4, Examples: []string{curls[3], curls[2], curls[1]}},
			{Change: "newly_denied", Rule: "site.no_curl", Principal: "b", Count: 1, Examples: []string{other}},
			{Change: "newly_warned", Rule: "command.opaque", Principal: "a", Count: 1, Examples: []string{opaque}},
			{Change: "other_spec", Rule: "", Principal: "b", Count: 1, Examples: []string{build}},
			{Change: "other_reasons", Rule: "site.no_curl", Principal: "b", Count: 1, Examples: []string{worse}},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil || got.Passed() {
		t.Error(diff, err)
	}
	if got, err := l.run(t, replay.Options{Candidate: candidate, Filter: audit.Filter{Principal: "b", Verdict: "deny"}}); err != nil || got.Replayed != 1 || !got.Passed() {
		t.Errorf("a change that keeps the verdict: %+v, %v", got, err)
	}
	if got, err := l.run(t, replay.Options{}); err != nil || got.Unchanged != 10 || got.Erased != 1 || !got.Passed() {
		t.Errorf("under its own revision: %+v, %v", got, err)
	}
}

func TestReplayCatchesARecordThatItsRevisionDidNotMake(t *testing.T) {
	l := newReplayLog(t)
	entry := l.entry(t, l.input(t, "a", `{"command": ["ls"]}`))
	entry.Payloads[audit.PayloadInput] = []byte(strings.Replace(string(entry.Payloads[audit.PayloadInput]), `"pids":16`, `"pids":99`, 1))
	ledgertest.Append(t, l.log, entry)
	if got, err := l.run(t, replay.Options{}); err != nil || got.Changed != 1 || got.Passed() {
		t.Errorf("got %+v, %v", got, err)
	}
	entry.Leaf.ID, entry.Leaf.Policy = ledger.NewID(), ledgertest.Digest("unknown")
	ledgertest.Append(t, l.log, entry)
	if _, err := l.run(t, replay.Options{}); err == nil || !strings.Contains(err.Error(), "reading the policy "+entry.Leaf.Policy) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkReplay replays a log of 100,000 decisions, and its newest tenth to show
// that memory does not follow the count. Run it with -benchtime 1x.
func BenchmarkReplay(b *testing.B) {
	const records = 100_000
	l := newReplayLog(b)
	var inputs []policies.Input
	for i, request := range []string{
		`{"language": "python", "code": "print(1)"}`, `{"language": "python", "code": "print(1)", "limits": {"memory": "128MiB"}}`,
		`{"language": "python", "code": "print(1)", "profile": "standard"}`, `{"command": ["make"]}`, `{"command": ["ls"]}`,
		`{"command": ["ls"], "limits": {"timeout": "3s"}}`, `{"command": ["ls"], "container": {"network": "bridge"}}`,
	} {
		inputs = append(inputs, l.input(b, fmt.Sprint("agent", i), request))
	}
	var tenth time.Time
	for part := range 10 {
		tenth = time.Now()
		ledgertest.Fill(b, l.log, records/10, func(i int) []ledger.Entry {
			in := inputs[i%len(inputs)]
			in.Time, in.Principal.Name = time.Now().UTC().Format(time.RFC3339Nano), fmt.Sprint("agent", i%20)
			if in.Request.Program.Language == "" {
				program := in.Request.Program.Args[0]
				if i%100 == 4 {
					program = "curl"
				}
				in.Request.Program.Args = []string{"sh", "-c", fmt.Sprintf("%s file%d-%d | wc -l", program, part, i)}
				in.Command = shell.ParseArgs(in.Request.Program.Args)
			}
			return []ledger.Entry{l.entry(b, in)}
		})
	}
	candidate := writeFiles(b, map[string]string{"no_curl.rego": replayNoCurl})
	for _, run := range []struct {
		records int
		since   time.Time
	}{{records / 10, tenth}, {records, time.Time{}}} {
		b.Run(fmt.Sprint(run.records), func(b *testing.B) {
			runtime.GC()
			var peak uint64
			sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			watch := func(records int, _ float64) {
				if records%100 == 0 {
					metrics.Read(sample)
					peak = max(peak, sample[0].Value.Uint64())
				}
			}
			for b.Loop() {
				report, err := l.run(b, replay.Options{Candidate: candidate, Filter: audit.Filter{Since: run.since}, Progress: watch})
				if err != nil || report.Replayed != run.records || report.NewlyDenied == 0 || report.Failure != "" {
					b.Fatalf("got %+v, %v", report, err)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/replay")
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		})
	}
}

// BenchmarkReplayInGateway replays 10,000 decisions in a worker, as for an author.
func BenchmarkReplayInGateway(b *testing.B) {
	const records = 10_000
	l := newReplayLog(b)
	template := l.input(b, "agent", `{"command": ["ls"]}`)
	ledgertest.Fill(b, l.log, records, func(i int) []ledger.Entry {
		in := template
		in.Request.Program.Args = []string{"sh", "-c", fmt.Sprintf("ls file%d | wc -l", i)}
		in.Command = shell.ParseArgs(in.Request.Program.Args)
		return []ledger.Entry{l.entry(b, in)}
	})
	for b.Loop() {
		report, err := l.replayAsAuthor(b, testReplayRunner(), `deny contains "no" if "wc" in input.command.programs`)
		if err != nil || report.NewlyDenied != records {
			b.Fatalf("got %+v, %v", report, err)
		}
	}
}
