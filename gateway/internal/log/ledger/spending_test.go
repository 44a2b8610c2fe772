package ledger_test

import (
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	lt "github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

func hours(n float64) int64 { return int64(n * float64(time.Hour.Microseconds())) }

// period takes hours since 1970.
func period(start, end float64) store.Period {
	return store.Period{Holder: "label team=\x00é", Start: hours(start), End: hours(end)}
}

func runsAt(p store.Period, hour float64, runs int64) []ledger.Charge {
	return []ledger.Charge{{Period: p, Spent: store.Spent{Runs: runs, Earliest: hours(hour), Latest: hours(hour)}}}
}

func TestTwoWritersShareTheLastRuns(t *testing.T) {
	l, dir := newLog(t)
	writers, today := []*ledger.Ledger{l, lt.Open(t, ledger.Options{StateDir: dir})}, period(24, 48)
	check(t, l.Charge(t.Context(), runsAt(today, 25, 90)))
	var callers sync.WaitGroup
	var recorded atomic.Int64
	for i := range 50 {
		callers.Go(func() {
			run := lt.Run("ci", "1")
			run.Charges = runsAt(today, 26, 1)
			run.Charges[0].RunLimit = 100
			if _, err := writers[i%2].Append(t.Context(), run); err == nil {
				recorded.Add(1)
			} else if !errors.Is(err, ledger.ErrNoRunsLeft) {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	want := store.Spent{Runs: 100, Earliest: hours(25), Latest: hours(26)}
	if got := must(l.Spent(t.Context(), today)); got != want || recorded.Load() != 10 || lt.Verify(t, l).Unfinished != 10 {
		t.Errorf("%d runs were recorded, and the store has %+v", recorded.Load(), got)
	}
}

func TestSpendingCountsInEveryPeriodThatItMayFallIn(t *testing.T) {
	l, _ := newLog(t)
	check(t, errors.Join(l.Charge(t.Context(), runsAt(period(23, 24), 23.5, 1)),
		l.Charge(t.Context(), runsAt(period(25, 26), 25.5, 10)), l.Charge(t.Context(), runsAt(period(24, 48), 30.5, 100))))
	for p, want := range map[store.Period]int64{
		period(24, 48): 110, period(0, 168): 111, period(25, 26): 10, period(30, 31): 100, period(31, 32): 0, period(48, 72): 0,
		{Holder: "another", End: hours(168)}: 0,
	} {
		if got := must(l.Spent(t.Context(), p)).Runs; got != want {
			t.Errorf("%+v has %d runs, want %d", p, got, want)
		}
	}
}

func TestOnlyOldPeriodsArePruned(t *testing.T) {
	l, _ := newLog(t)
	now := float64(time.Now().Unix() / 3600)
	old, recent := now-40*24, now-20*24
	check(t, errors.Join(l.Charge(t.Context(), runsAt(period(old, old+24), old, 1)), l.Charge(t.Context(), runsAt(period(recent, recent+24), recent, 10)),
		l.Charge(t.Context(), runsAt(period(recent, recent+1.0/60), recent, 100)), l.Charge(t.Context(), runsAt(period(old, now+24), old, 1000))))
	check(t, l.PruneSpending(t.Context()))
	if got := must(l.Spent(t.Context(), period(0, now+24))).Runs; got != 1010 {
		t.Errorf("got %d runs, want those of the recent day and of the period that goes on", got)
	}
}

// sharedFault is a fault that a test can set while the log's own goroutines write.
type sharedFault struct {
	mu    sync.Mutex
	fault fault
}

func (f *sharedFault) arm(step int, persists bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault{countdown: step, persists: persists}
}

func (f *sharedFault) intercept(query string, do func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fault.intercept(query, do)
}

// Whichever step fails, and whether or not it persists, a decision that never ran costs nothing and an outcome's charge counts once.
func TestChargesSurviveAFailedCommitExactlyOnce(t *testing.T) {
	first, dir := newLog(t)
	check(t, first.Close())
	f := &sharedFault{}
	l := lt.Open(t, ledger.Options{StateDir: dir, Intercept: f.intercept})
	day := 0.0
	for _, persists := range []bool{false, true} {
		for step, failed := 1, true; failed; step++ {
			day += 24
			today, unused, run := period(day, day+24), lt.Run("ci", "1"), lt.Run("ci", "2")
			lt.Append(t, l, run)
			outcome := lt.Outcome(run, "exited", "")
			unused.Charges, outcome.Charges = runsAt(today, day, 1), runsAt(today, day, 100)
			want := int64(101)
			failed = false
			for _, entry := range []ledger.Entry{unused, outcome} {
				f.arm(step, persists)
				_, err := l.Append(t.Context(), entry)
				f.arm(0, false)
				if failed = failed || err != nil; err != nil && entry.Leaf.Executes {
					want--
				}
				check(t, l.Healthy(t.Context()))
			}
			if got := must(l.Spent(t.Context(), today)).Runs; got != want {
				t.Fatalf("step %d, persisting %t: got %d, want %d", step, persists, got, want)
			}
		}
	}
}

func TestABackupCarriesSpending(t *testing.T) {
	l, _ := newLog(t)
	backup, target := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "new")
	check(t, l.Charge(t.Context(), runsAt(period(24, 48), 25, 7)))
	must(l.Backup(t.Context(), "root", backup))
	must(ledger.Restore(t.Context(), ledger.RestoreOptions{StateDir: target, From: backup, By: "root"}))
	if got := must(lt.Open(t, ledger.Options{StateDir: target}).Spent(t.Context(), period(24, 48))).Runs; got != 7 {
		t.Errorf("the restored log has %d runs", got)
	}
}
