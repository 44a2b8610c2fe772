package ledger_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func pick(r *rand.Rand, values ...string) string { return values[r.IntN(len(values))] }

// variedLog has common and rare values, names longer than an index key, and times out of order.
func variedLog(t *testing.T, decisions int) (*ledger.Ledger, []audit.Record) {
	l, _ := newLog(t)
	lt.Fill(t, l, decisions, func(i int) []ledger.Entry {
		r := rand.New(rand.NewPCG(1, uint64(i)))
		e := lt.Denial(pick(r, "a", "b", "ab"), pick(r, "x", "y", strings.Repeat("r", 300)+"1", strings.Repeat("r", 300)+"2"))
		if r.IntN(2) == 0 {
			e = lt.Run(e.Leaf.Principal, "1")
			e.Leaf.Warnings, e.Leaf.Exceptions = strings.Fields(pick(r, "", "x")), strings.Fields(pick(r, "", "", "e"))
		}
		tags := []string{"all=", pick(r, "user=a", "user=b")}
		if i%400 == 3 {
			e.Leaf.Principal, tags = "rare", append(tags, "task=rare")
		}
		e = lt.Tagged(e, tags...)
		e.Payloads[audit.PayloadCode] = []byte(pick(r, "one", "two", "three"))
		e.Leaf.Door, e.Leaf.Image, e.Leaf.Action = pick(r, "rest", "mcp"), pick(r, "i", "j"), pick(r, "run", "run", "warm")
		e.Leaf.Time = epoch.Add(time.Duration(i+r.IntN(100)) * time.Second)
		if !e.Leaf.Executes {
			return []ledger.Entry{e}
		}
		outcome := lt.Outcome(e, pick(r, "exited", "timeout"), "")
		outcome.Leaf.Time = e.Leaf.Time.Add(time.Second)
		return []ledger.Entry{e, outcome}
	})
	var all []audit.Record
	must(l.Stream(t.Context(), nil, func(r audit.Record) error { all = append(all, r); return nil }))
	return l, all
}

// expected filters without the index.
func expected(all []audit.Record, f audit.Filter) (ids []string) {
	is := func(want string, have ...string) bool { return want == "" || slices.Contains(have, want) }
	byID := map[string]audit.Record{}
	for _, r := range all {
		byID[r.Leaf.ID] = r
		if !is(f.Status, r.Leaf.Status) {
			continue
		}
		if f.Kind == audit.KindDecision && f.Status != "" {
			r = byID[r.Leaf.Parent]
		}
		l := r.Leaf
		if !is(f.ID, l.ID) || !must(r.Caller()).Tags.Has(f.Tags) || !is(f.Contains, string(r.Payloads[audit.PayloadCode])) || f.SkipWarm && l.Action == "warm" && l.Verdict == "allow" {
			continue
		}
		if is(f.Kind, l.Kind) && is(f.Principal, l.Principal) && is(f.Door, l.Door) && is(f.Verdict, l.Verdict) && is(f.Image, l.Image) &&
			is(f.Parent, l.Parent) && is(f.Rule, slices.Concat(l.Rules, l.Warnings)...) && is(f.Exception, l.Exceptions...) &&
			!l.Time.Before(f.Since) && (f.Until.IsZero() || l.Time.Before(f.Until)) {
			ids = append(ids, l.ID)
		}
	}
	if len(f.Tags) > 0 || f.Contains != "" {
		// These keep the order of the decisions, even with the status of their outcomes.
		slices.SortFunc(ids, func(a, b string) int { return int(byID[a].Index - byID[b].Index) })
	}
	if !f.Oldest {
		slices.Reverse(ids)
	}
	return ids
}

func randomFilter(r *rand.Rand, all []audit.Record) audit.Filter {
	maybe := func(values ...string) string { return pick(r, "", "", "", pick(r, values...)) }
	f := audit.Filter{
		Kind: pick(r, "", "decision", "decision", "outcome"), Principal: maybe("a", "rare", "rare", "nobody"), Door: maybe("mcp"),
		Verdict: maybe("allow", "deny"), Rule: maybe("x", strings.Repeat("r", 300)+"1"), Image: maybe("i"), Status: maybe("timeout"),
		Exception: maybe("", "e"), Parent: maybe("", all[r.IntN(len(all))].Leaf.Parent), Oldest: r.IntN(2) == 0, Limit: 1 + r.IntN(200),
	}
	f.Tags = must(audit.ParseTags(strings.Fields(maybe("all=", "user=a", "user=b all=", "task=rare", "user=nobody"))))
	if f.SkipWarm = r.IntN(4) == 0; r.IntN(12) == 0 {
		f.Kind, f.Contains = audit.KindDecision, "two"
	} else if r.IntN(12) == 0 {
		f = audit.Filter{ID: all[r.IntN(len(all))].Leaf.ID, Door: f.Door, Oldest: f.Oldest}
	}
	if r.IntN(3) == 0 {
		f.Since = epoch.Add(time.Duration(r.IntN(1000)) * time.Second)
	}
	if r.IntN(3) == 0 {
		f.Until = epoch.Add(time.Duration(r.IntN(1000)) * time.Second)
	}
	return f
}

func TestPagesAgreeWithAPlainScan(t *testing.T) {
	l, all := variedLog(t, 900)
	r, matched := rand.New(rand.NewPCG(2, 3)), 0
	for range 400 {
		f := randomFilter(r, all)
		want := expected(all, f)
		var got []string
		for {
			page := must(l.List(t.Context(), f))
			for _, record := range page.Records {
				got = append(got, record.Leaf.ID)
			}
			if f.Cursor = page.Next; f.Cursor == "" {
				break
			}
		}
		if f.Contains == "" {
			if n, exact, err := l.Count(t.Context(), f, nil); err != nil || !exact || n != int64(len(want)) {
				t.Fatalf("%+v: counted %d, want %d: %v", f, n, len(want), err)
			}
		}
		if matched += min(len(want), 1); !slices.Equal(want, got) {
			t.Fatalf("%+v: got %d records, want %d", f, len(got), len(want))
		}
	}
	if matched < 100 {
		t.Errorf("only %d filters matched anything", matched)
	}
}

func TestFollowingMissesAndRepeatsNothing(t *testing.T) {
	l, _ := newLog(t)
	f := audit.Filter{Principal: "ci"}
	f.Cursor, f.Oldest = must(l.List(t.Context(), f)).Follow, true
	for i := range 520 {
		e := lt.Denial("ci", "a")
		lt.Append(t, l, e)
		page := must(l.List(t.Context(), f))
		newest := must(l.List(t.Context(), audit.Filter{Limit: 1}))
		if f.Cursor = page.Follow; len(page.Records) != 1 || page.Records[0].Leaf.ID != e.Leaf.ID || newest.Records[0].Leaf.ID != e.Leaf.ID {
			t.Fatalf("after %d records: %+v", i, page)
		}
	}
	for _, bad := range []audit.Filter{{Cursor: "x"}, {Cursor: "-1"}, {Cursor: "9999"}} {
		_, err := l.List(t.Context(), bad)
		wantError(t, err, audit.ErrBadFilter, "cursor")
	}
}

func TestOverviewAgreesWithAPlainCount(t *testing.T) {
	l, all := variedLog(t, 600)
	since, until := epoch.Add(100*time.Second), epoch.Add(660*time.Second)
	got := must(l.Overview(t.Context(), since, until, 7))
	want, warm := map[string]audit.Count{}, int64(0)
	for _, r := range all {
		if leaf := r.Leaf; leaf.Kind != audit.KindDecision || leaf.Time.Before(since) || !leaf.Time.Before(until) {
			continue
		} else if leaf.Action == "warm" {
			warm++
			continue
		}
		bucket := since.Add(r.Leaf.Time.Sub(since).Truncate(80 * time.Second)).String()
		for _, name := range slices.Concat([]string{"all", bucket, r.Leaf.Principal}, r.Leaf.Rules, r.Leaf.Warnings, r.Leaf.Exceptions) {
			name = name[:min(len(name), 195)]
			c := want[name]
			if c.Name = name; r.Leaf.Verdict == audit.VerdictAllow {
				c.Allows++
			} else {
				c.Denials++
			}
			want[name] = c
		}
	}
	have := map[string]audit.Count{"all": {Name: "all", Allows: got.Allows, Denials: got.Denials}}
	for _, b := range got.Buckets {
		have[b.Start.String()] = audit.Count{Name: b.Start.String(), Allows: b.Allows, Denials: b.Denials}
	}
	for _, c := range slices.Concat(got.Rules, got.Principals, got.Exceptions) {
		have[c.Name] = c
	}
	if diff := cmp.Diff(want, have); diff != "" || got.WarmStarts != warm || len(got.Rules) != 3 || got.Rules[2].Name != "x" {
		t.Errorf("%d warm starts, want %d; rules %v\n%s", got.WarmStarts, warm, got.Rules, diff)
	}
	_, err := l.Overview(t.Context(), until, since, 7)
	wantError(t, err, audit.ErrBadFilter, "start before its end")
}
