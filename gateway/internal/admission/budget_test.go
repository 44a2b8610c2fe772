package admission_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// memorySpending is a store that can fail, and that counts its reads.
type memorySpending struct {
	mu    sync.Mutex
	rows  map[store.Period]store.Spent
	down  atomic.Bool
	reads atomic.Int64
}

func (m *memorySpending) Spent(_ context.Context, p store.Period) (store.Spent, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reads.Add(1); m.down.Load() {
		return store.Spent{}, ledger.ErrUnavailable
	}
	return m.rows[p], nil
}

func (m *memorySpending) Charge(_ context.Context, charges []ledger.Charge) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.rows == nil {
		m.rows = map[store.Period]store.Spent{}
	}
	for _, c := range charges {
		if m.down.Load() {
			return ledger.ErrUnavailable
		} else if c.RunLimit > 0 && m.rows[c.Period].Runs >= c.RunLimit {
			return ledger.ErrNoRunsLeft
		}
	}
	for _, c := range charges {
		row := m.rows[c.Period]
		m.rows[c.Period] = store.Spent{Runs: row.Runs + c.Runs, CPUTimeMS: row.CPUTimeMS + c.CPUTimeMS, EgressBytes: row.EgressBytes + c.EgressBytes}
	}
	return nil
}

// firstDay is the period in which a bubble's clock starts.
func firstDay(holder string) store.Period {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	return store.Period{Holder: holder, Start: start.UnixMicro(), End: start.AddDate(0, 0, 1).UnixMicro()}
}

func (r *rig) stored() store.Spent {
	r.spending.mu.Lock()
	defer r.spending.mu.Unlock()
	return r.spending.rows[firstDay("principal agent")]
}

// fakeCPU is a container's counter. Each busy process uses a whole core.
type fakeCPU struct {
	mu         sync.Mutex
	used       time.Duration
	at         time.Time
	busy       int64
	unreadable atomic.Bool
	reads      atomic.Int64
}

func (c *fakeCPU) addBusy(n int64) (used time.Duration, busy int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy > 0 {
		c.used += time.Since(c.at) * time.Duration(c.busy)
	}
	c.at, c.busy = time.Now(), c.busy+n
	return c.used, c.busy
}

func (s *memorySandbox) Stats(context.Context) (runner.Stats, error) {
	const startUp = 30 * time.Millisecond
	if s.cpu.reads.Add(1); s.cpu.unreadable.Load() {
		return runner.Stats{}, runner.ErrOldGuest
	}
	used, busy := s.cpu.addBusy(0)
	return runner.Stats{CPUTime: startUp + used, Processes: busy}, nil
}

// Run is busy for as long as its last argument says.
func (s *memorySandbox) Run(ctx context.Context, program runner.Program, _ runner.IO) (runner.Result, error) {
	length, err := time.ParseDuration(program.Args[len(program.Args)-1])
	if err != nil {
		return runner.Result{}, err
	}
	s.cpu.addBusy(1)
	defer s.cpu.addBusy(-1)
	select {
	case <-time.After(length):
		return runner.Result{Status: runner.StatusExited}, nil
	case <-ctx.Done():
		return runner.Result{Status: runner.StatusCancelled}, nil
	}
}

// burn runs a program in a sandbox, or with nil in a container of its own.
func (r *rig) burn(in *admission.Container, length string) (admission.Result, error) {
	parsed, err := request.Parser{}.Parse(policies.ActionRun, client.Request{Command: []string{"burn", length}})
	must(r.t, err)
	req := admission.NewRun(parsed)
	if in != nil {
		req = admission.NewExec(in, parsed)
	}
	grant, err := r.gate.Require(r.t.Context(), caller("agent"), req)
	if err != nil {
		return admission.Result{}, err
	}
	return grant.Run(r.t.Context(), admission.Streams{})
}

func (r *rig) mustBurn(in *admission.Container, length string, want runner.Status) admission.Result {
	r.t.Helper()
	result, err := r.burn(in, length)
	if err != nil || result.Status != want {
		r.t.Errorf("got %+v and %v, want %s", result.Result, err, want)
	}
	return result
}

func TestRunsAreDeniedUntilThePeriodEnds(t *testing.T) {
	withRig(t, "defaults: {budget: {runs: 2}}", 8, func(t *testing.T, r *rig) {
		c := r.mustCreate("agent", client.Request{})
		_, _, err := r.gate.Admit(t.Context(), caller("agent"), admission.NewRun(request.Parsed{}).DryRun())
		must(t, err)
		if _, err := r.burn(c, "a program that cannot start"); err == nil {
			t.Fatal("it started")
		}
		r.mustBurn(nil, "1s", runner.StatusExited)
		r.mustBurn(c, "1s", runner.StatusExited)
		_, err = r.burn(c, "1s")
		wantProblem(t, err, http.StatusForbidden, policies.RuleBudgetRuns)
		p := problem.From(err)
		if p.RetryAfter != 24*3600-2 || !strings.HasSuffix(p.Detail, "2 of 2 runs spent; there is room again at 2000-01-02T00:00:00Z") {
			t.Errorf("got %q, and a retry after %d s", p.Detail, p.RetryAfter)
		}
		if want := (store.Spent{Runs: 2, CPUTimeMS: 2000}); r.stored() != want {
			t.Errorf("the store has %+v, want %+v", r.stored(), want)
		}
		c.Delete()
		time.Sleep(time.Duration(p.RetryAfter) * time.Second)
		r.mustBurn(nil, "1s", runner.StatusExited)
	})
}

func TestWithoutABudgetNothingIsReadOrCharged(t *testing.T) {
	withRig(t, "principals: {other: {budget: {runs: 1}}}", 8, func(t *testing.T, r *rig) {
		r.mustBurn(nil, "2s", runner.StatusExited)
		if r.last.cpu.reads.Load() != 0 || r.spending.reads.Load() != 0 || len(r.spending.rows) != 0 {
			t.Errorf("%d readings, %d reads of the store, and the rows %v", r.last.cpu.reads.Load(), r.spending.reads.Load(), r.spending.rows)
		}
	})
}

func TestAnUnreadableStoreIsNoVerdictAndLosesNothing(t *testing.T) {
	withRig(t, "defaults: {budget: {cpu_time: 10s}}", 8, func(t *testing.T, r *rig) {
		c := r.mustCreate("agent", client.Request{})
		r.spending.down.Store(true)
		_, err := r.burn(c, "1s")
		wantProblem(t, err, http.StatusServiceUnavailable, "log_unavailable")
		r.last.cpu.addBusy(1)
		time.Sleep(3 * time.Second)
		r.last.cpu.addBusy(-1)
		r.spending.down.Store(false)
		time.Sleep(2 * time.Second)
		if got := r.stored().CPUTimeMS; got != 3000 {
			t.Errorf("the store has %d ms", got)
		}
	})
}

func TestParallelProgramsStopSoonAfterTheCPUTimeIsSpent(t *testing.T) {
	withRig(t, "defaults: {budget: {cpu_time: 10s}}", 16, func(t *testing.T, r *rig) {
		idle := r.mustCreate("agent", client.Request{})
		var programs sync.WaitGroup
		for i := range 8 {
			programs.Go(func() {
				if result := r.mustBurn([]*admission.Container{nil, idle}[i%2], "1m", runner.StatusCPULimit); !strings.Contains(result.Detail, "room again at 2000-01-02") {
					t.Errorf("got %q", result.Detail)
				}
			})
		}
		programs.Wait()
		if got := r.stored().CPUTimeMS; got < 10_000 || got > 10_000+8*1000 {
			t.Errorf("8 programs used %d ms", got)
		}
		_, err := r.burn(idle, "1s")
		wantProblem(t, err, http.StatusForbidden, policies.RuleBudgetCPUTime)
		if time.Sleep(time.Minute); idle.Ended() != "" {
			t.Errorf("a sandbox with no processes ended as %s", idle.Ended())
		}
	})
}

func TestADaemonEndsItsSandbox(t *testing.T) {
	const budget = "defaults: {budget: {cpu_time: 10s}}\n"
	budgeted := loadPolicy(t, budget)
	for name, test := range map[string]struct {
		data  string
		setUp func(*rig)
		// The sandbox ends after this long, and within two more seconds.
		after time.Duration
	}{
		"alone":                {budget, func(*rig) {}, 11 * time.Second},
		"a budget added later": {"{}", func(r *rig) { time.Sleep(time.Minute); r.revision.Store(budgeted) }, 71 * time.Second},
		"no reading":           {budget, func(r *rig) { r.last.cpu.unreadable.Store(true) }, 24 * time.Second}, // at half a core
		"the store is down":    {budget, func(r *rig) { r.spending.down.Store(true) }, 11 * time.Second},
		"an exception expires": {budget + "exceptions: [{rule: budget.cpu_time, principal: agent, reason: r, approver: a, expires: '2000-01-01T00:01:00Z'}]", func(*rig) {}, 61 * time.Second},
		"another replica's use": {budget, func(r *rig) {
			must(r.t, r.spending.Charge(r.t.Context(), []ledger.Charge{{Period: firstDay("principal agent"), Spent: store.Spent{CPUTimeMS: 6000}}}))
		}, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, test.data, 8, func(t *testing.T, r *rig) {
				began, c := time.Now(), r.mustCreate("agent", client.Request{})
				r.last.cpu.addBusy(1)
				test.setUp(r)
				<-c.Removed()
				if took := time.Since(began); c.Ended() != admission.EndBudgetSpent || took < test.after || took > test.after+2*time.Second {
					t.Errorf("it ended as %s after %v", c.Ended(), took)
				}
			})
		})
	}
}

func TestABudgetThatIsNotEnforcedCountsAndStopsNothing(t *testing.T) {
	const budget = "defaults: {budget: {runs: 1, cpu_time: 1s, egress_bytes: 10}}\n"
	shadow := loadPolicy(t, budget)
	for name, data := range map[string]string{"warn": budget + "modes: {budget.runs: warn, budget.cpu_time: warn, budget.egress_bytes: warn}", "shadow": "{}"} {
		t.Run(name, func(t *testing.T) {
			withRig(t, data, 8, func(t *testing.T, r *rig) {
				if name == "shadow" {
					r.shadow.Store(shadow)
				}
				c := r.mustCreate("agent", client.Request{})
				if n, err := c.SpendEgress(100); n != 100 || err != nil {
					t.Errorf("%d bytes passed: %v", n, err)
				}
				r.mustBurn(c, "5s", runner.StatusExited)
				r.mustBurn(c, "5s", runner.StatusExited)
				if want := (store.Spent{Runs: 2, CPUTimeMS: 10_000, EgressBytes: 100}); r.stored() != want {
					t.Errorf("the store has %+v, want %+v", r.stored(), want)
				}
				synctest.Wait()
				if disagreements := strings.Count(strings.Join(r.events, ","), "shadow deny"); name == "shadow" && disagreements != 1 {
					t.Errorf("the candidate should deny the second exec alone: %v", r.events)
				}
			})
		})
	}
}

func TestEgressIsCutAtTheByte(t *testing.T) {
	const limit = 20<<20 + 7
	withRig(t, "defaults: {budget: {egress_bytes: 20971527}}", 8, func(t *testing.T, r *rig) {
		var connections sync.WaitGroup
		var passed atomic.Int64
		for range 4 {
			c := r.mustCreate("agent", client.Request{})
			connections.Go(func() {
				var err error
				for n := 0; err == nil; passed.Add(int64(n)) {
					n, err = c.SpendEgress(32 << 10)
				}
				if !problem.Is(err, "budget_spent") {
					t.Error(err)
				}
			})
		}
		connections.Wait()
		// No time has passed, so this is what the traffic itself waited for.
		if stored := r.stored().EgressBytes; passed.Load() != limit || stored < limit-8<<20 {
			t.Errorf("%d bytes passed, and %d are stored", passed.Load(), stored)
		}
		if time.Sleep(time.Second); r.stored().EgressBytes != limit {
			t.Errorf("the store has %+v", r.stored())
		}
	})
}

func TestEgressThatCannotBeStoredStops(t *testing.T) {
	withRig(t, "defaults: {budget: {egress_bytes: 1GiB}}", 8, func(t *testing.T, r *rig) {
		c := r.mustCreate("agent", client.Request{})
		r.spending.down.Store(true)
		if _, err := c.SpendEgress(4 << 20); !errors.Is(err, ledger.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	})
}
