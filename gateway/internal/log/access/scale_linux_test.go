package access_test

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

// BenchmarkLargeLog prints how a log of SALLYPORT_BENCH_RECORDS records performs. Run it with -benchtime 1x.
func BenchmarkLargeLog(b *testing.B) {
	records := must(strconv.Atoi(cmp.Or(os.Getenv("SALLYPORT_BENCH_RECORDS"), "50000")))
	dir := b.TempDir()
	l := lt.Open(b, ledger.Options{StateDir: dir})
	steps, began := records*10/19, time.Now()
	lt.Fill(b, l, steps, workload(steps/60))
	middle := began.Add(time.Since(began) / 2)
	size := must(l.Checkpoint(b.Context())).Size
	must(0, l.Close())
	fmt.Printf("\n%d records, %d bytes each on disk (target: under 2048)\n", size, must(os.Stat(filepath.Join(dir, ledger.DatabaseFile))).Size()/size)

	l = lt.Open(b, ledger.Options{StateDir: dir})
	view := access.Log{Ledger: l}.As(auth.Principal{Name: "bench", Role: auth.RoleAuditor}, "rest")
	firstPages(b, view, middle)
	fmt.Printf("overview of the whole log: %v\n", median(5, func() { must(view.Overview(b.Context(), began, time.Now(), 48)) }))
	verify := streamed("verify", func() { lt.Verify(b, l) })
	search := streamed("search for text that no record has", func() { searchAll(b, view, "os.system(") })
	fmt.Printf("search reads at %.2f of the speed of verify (target: 0.5)\n", verify.Seconds()/search.Seconds())
	search = streamed("search for text whose words every record has", func() { searchAll(b, view, "stdout workspace") })
	fmt.Printf("that search reads at %.2f of the speed of verify\n", verify.Seconds()/search.Seconds())
	run := must(view.List(b.Context(), audit.Filter{Kind: "decision", Verdict: "allow", Until: middle, Limit: 1})).Records[0]
	for name, f := range map[string]audit.Filter{"one run (target: under 1 s)": {ID: run.Leaf.ID}, "one task": {Tags: must(must(l.Get(b.Context(), run.Leaf.ID)).Caller()).Tags}, "all decisions": {Kind: "decision"}} {
		streamed("evidence for "+name, func() { must(0, view.Export(b.Context(), io.Discard, "evidence", f, nil)) })
	}
	for _, format := range []string{"opa", "ocsf", "csv", "evidence"} {
		streamed("export "+format, func() { must(0, view.Export(b.Context(), io.Discard, format, audit.Filter{}, nil)) })
	}
	appendRates(b, l)
}

func searchAll(b *testing.B, view access.View, text string) {
	for f := (audit.Filter{Contains: text}); ; {
		page := must(view.List(b.Context(), f))
		if f.Cursor = page.Next; len(page.Records) > 0 {
			b.Fatalf("%q was found", text)
		} else if page.Next == "" {
			return
		}
	}
}

// workload is nine small runs to one denial, from 50 principals, with a few rare values. Each has one of 1,000 users, and a task has 100.
func workload(rareEvery int) func(int) []ledger.Entry {
	return func(i int) []ledger.Entry {
		principal, status := fmt.Sprint("agent-", rand.IntN(50)), "exited"
		tags := []string{fmt.Sprint("task=", i/100), fmt.Sprint("user=", rand.IntN(1000))}
		if i%10 == 5 {
			return []ledger.Entry{lt.Tagged(lt.Denial(principal, fmt.Sprint("rule.", rand.IntN(12))), tags...)}
		}
		run := lt.Run(principal, fmt.Sprintf("import math\n\ndef f(n):\n    return math.factorial(n) %% %d\n\nprint(f(%d))\n", rand.Int(), i))
		if i%max(rareEvery/10*10, 10) == 0 {
			run.Leaf.Principal, run.Leaf.Image, run.Leaf.Door, status = "rare", lt.Digest("rare"), "mcp", "timeout"
		}
		return []ledger.Entry{lt.Tagged(run, tags...), lt.Outcome(run, status, fmt.Sprintln(rand.Int()))}
	}
}

func median(n int, do func()) time.Duration {
	times := make([]time.Duration, n)
	for i := range times {
		start := time.Now()
		do()
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[n/2]
}

func firstPages(b *testing.B, view access.View, middle time.Time) {
	sample := must(view.List(b.Context(), audit.Filter{Kind: "decision", Principal: "agent-1", Until: middle, Limit: audit.MaxLimit})).Records
	lookup := median(2001, func() { must(view.Lookup(b.Context(), sample[rand.IntN(len(sample))].Leaf.ID)) })
	fmt.Printf("one decision by its id: %v\nfirst pages of decisions (target: under 50x that):\n", lookup)
	for _, f := range []audit.Filter{
		{}, {Verdict: "deny"}, {Principal: "agent-7"}, {Principal: "rare"}, {Principal: "nobody"}, {Rule: "rule.3"},
		{Image: lt.Digest("rare")}, {Door: "mcp"}, {Status: "exited"}, {Status: "timeout"}, {Until: middle},
		{Principal: "agent-7", Verdict: "deny", Until: middle}, {Principal: "rare", Verdict: "deny"},
		{Tags: audit.Tags{"task": "70"}}, {Tags: audit.Tags{"user": "7"}}, {Tags: audit.Tags{"user": "nobody"}}, {Tags: audit.Tags{"user": "7", "task": "70"}},
	} {
		name, rows := f.Query().Encode(), 0
		f.Kind = audit.KindDecision
		took := median(101, func() { rows = len(must(view.List(b.Context(), f)).Records) })
		fmt.Printf("  %5.1fx  %-12v %2d rows  %.60s\n", float64(took)/float64(lookup), took, rows, name)
	}
}

// streamed prints the peak memory of the whole process while do runs.
func streamed(name string, do func()) time.Duration {
	debug.FreeOSMemory()
	done, start, peak := make(chan struct{}), time.Now(), 0
	go func() { defer close(done); do() }()
	for {
		peak = max(peak, must(strconv.Atoi(strings.Fields(string(must(os.ReadFile("/proc/self/statm"))))[1]))*os.Getpagesize())
		select {
		case <-done:
			fmt.Printf("%s: %v, peak %d MiB resident (target: under 200)\n", name, time.Since(start).Round(time.Millisecond), peak>>20)
			return time.Since(start)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// appendRates takes turns between an empty log and the large one, so that noise hits both.
func appendRates(b *testing.B, large *ledger.Ledger) {
	const rounds, steps = 5, 3000
	var onEmpty, onLarge time.Duration
	for range rounds {
		empty := lt.Open(b, ledger.Options{})
		onEmpty += median(1, func() { lt.Fill(b, empty, steps, workload(steps)) })
		onLarge += median(1, func() { lt.Fill(b, large, steps, workload(steps)) })
	}
	records := rounds * steps * 1.9
	fmt.Printf("records appended a second: %.0f on an empty log, %.0f on this one: %.0f%% (target: 80%%)\n",
		records/onEmpty.Seconds(), records/onLarge.Seconds(), 100*onEmpty.Seconds()/onLarge.Seconds())
}
