package policies_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
)

const budgetData = `
defaults: {budget: {runs: 100, cpu_time: 1h}}
labels:
  team=ml: {rate: 5, budget: {runs: 1000, egress_bytes: 1MiB, per: Week}}
  site=eu: {budget: {cpu_time: 0, per: 90m}}
  tier=free: {budget: {}}
principals:
  ci: {budget: {runs: 500, per: hour}}
`

func TestEachBudgetThatAppliesIsInTheAllowance(t *testing.T) {
	const hour = 3600_000
	revision := load(t, "data.yaml", budgetData)
	own := policies.Budget{PerMS: 24 * hour, Runs: new(int64(100)), CPUTimeMS: new(int64(hour))}
	team := policies.Budget{Label: "team=ml", PerMS: 7 * 24 * hour, Runs: new(int64(1000)), EgressBytes: new(int64(mib))}
	for _, test := range []struct {
		who  policies.Principal
		want []policies.Budget
	}{
		{policies.Principal{Name: "a", Labels: map[string]string{"tier": "free", "team": "web"}}, []policies.Budget{own}},
		{policies.Principal{Name: "a", Labels: map[string]string{"team": "ml"}}, []policies.Budget{own, team}},
		{policies.Principal{Name: "ci", Labels: map[string]string{"team": "ml", "site": "eu"}}, []policies.Budget{
			{PerMS: hour, Runs: new(int64(500)), CPUTimeMS: own.CPUTimeMS}, {Label: "site=eu", PerMS: 1.5 * hour, CPUTimeMS: new(int64(0))}, team,
		}},
	} {
		got, err := revision.Allowance(t.Context(), test.who)
		if diff := cmp.Diff(test.want, got.Budgets); diff != "" || err != nil {
			t.Errorf("%+v: %v\n%s", test.who, err, diff)
		}
	}
}

func TestPeriodsFollowTheCalendarInUTC(t *testing.T) {
	friday := time.Date(2027, 1, 15, 23, 30, 0, 0, time.FixedZone("", 3600))
	for per, want := range map[time.Duration]string{
		time.Hour: "2027-01-15T23:00:00Z", 24 * time.Hour: "2027-01-16T00:00:00Z", 7 * 24 * time.Hour: "2027-01-18T00:00:00Z",
	} {
		if got := (policies.Budget{PerMS: per.Milliseconds()}).Unspent(friday).Resets; got != want {
			t.Errorf("a period of %v ends at %s, want %s", per, got, want)
		}
	}
}

func spendingRun(runs int64) *policies.Input {
	in := plainRun()
	in.Usage.Budgets = []policies.Spent{{PerMS: 24 * 3600_000, Runs: runs, CPUTimeMS: runs, Resets: "2027-01-16T00:00:00Z"}}
	return in
}

func TestSpendingNeitherFillsTheMemoNorIsHiddenByIt(t *testing.T) {
	revision := load(t, "data.yaml", budgetData)
	decide(t, revision, spendingRun(0))
	cached := revision.MemoValues().Len()
	for runs := int64(90); runs < 110; runs++ {
		if verdict := decide(t, revision, spendingRun(runs)); verdict.Allow != (runs < 100) {
			t.Errorf("after %d runs: %+v", runs, verdict)
		}
	}
	// A denial reads one rule that an allow does not: the back end's refusals.
	if added := revision.MemoValues().Len() - cached; added > 1 {
		t.Errorf("20 amounts added %d values to the memo", added)
	}
}

func TestARecordWithNoSpendingIsNotTakenForAnUnspentBudget(t *testing.T) {
	verdict := decide(t, load(t, "data.yaml", budgetData), plainRun())
	if diff := cmp.Diff([]string{policies.RuleBudgetCPUTime, policies.RuleBudgetRuns}, policies.RuleIDs(verdict.Violations)); diff != "" {
		t.Error(diff)
	}
}

func BenchmarkEvaluateWithABudget(b *testing.B) {
	revision := load(b, "data.yaml", "defaults: {budget: {runs: 2000000000, cpu_time: 1000h, egress_bytes: 1GiB}}")
	b.ReportAllocs()
	for runs := int64(0); b.Loop(); runs++ {
		if verdict := decide(b, revision, spendingRun(runs)); !verdict.Allow {
			b.Fatalf("%+v", verdict)
		}
	}
}
