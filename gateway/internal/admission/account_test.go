package admission

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// bareGate can count and queue, and has nothing to decide or start with.
func bareGate(t *testing.T) *Gate {
	g := New(Options{Now: time.Now, Metrics: metrics.New(), Capacity: Capacity{Containers: 8, MemoryBytes: 8 << 30, Queue: 8, QueueWait: time.Minute}})
	t.Cleanup(g.Close)
	return g
}

func agent(name string) auth.Principal { return auth.Principal{Name: name, Role: auth.RoleAgent} }

func wantCode(t *testing.T, err error, status int, code string) {
	t.Helper()
	if err == nil || problem.From(err).Status != status || problem.From(err).Code != code {
		t.Fatalf("got %v, want %d %s", err, status, code)
	}
}

func TestIdleAccountsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bareGate(t)
		want := func(accounts int64) {
			t.Helper()
			synctest.Wait()
			if got := g.Load().Accounts; got != accounts {
				t.Fatalf("there are %d accounts, want %d", got, accounts)
			}
		}
		for n := range 1000 {
			g.account(fmt.Sprint("visitor-", n))
		}
		holder := &claim{account: g.account("holder"), capacity: g.capacity, quota: 1 << 30}
		holder.reserve(mib)
		waiter, _ := g.enter(Caller{Principal: agent("waiter")}, Request{})
		g.account("uploader").spooledBytes.Add(1)
		spent := g.account("spent")
		spent.mu.Lock()
		spent.requests = rate.NewLimiter(rate.Every(time.Hour), 1)
		spent.requests.Allow()
		spent.mu.Unlock()

		time.Sleep(2 * accountIdleTime)
		want(4)
		g.account("uploader").spooledBytes.Add(-1)
		holder.release()
		g.leave(waiter)
		time.Sleep(2 * accountIdleTime)
		want(1)
		if g.account("spent").requests.Allow() {
			t.Error("being idle reset a rate limit")
		}
		time.Sleep(time.Hour)
		want(0)
	})
}

func TestOnePrincipalCannotFillTheGate(t *testing.T) {
	g := bareGate(t)
	enter := func(name string) error {
		a, err := g.enter(Caller{Principal: agent(name)}, Request{})
		if err == nil {
			t.Cleanup(func() { g.leave(a) })
		}
		return err
	}
	var err error
	for err == nil {
		err = enter("flood")
	}
	wantCode(t, err, 429, "share_exceeded")
	if err := enter("other"); err != nil {
		t.Error(err)
	}
}

func TestLargeRequestsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bareGate(t)
		turn := func(name string, bytes int64) error {
			ctx, share := g.OpenShare(t.Context(), agent(name))
			if err := share.ReserveRequest(ctx, bytes); err != nil {
				t.Fatal(err)
			}
			_, err := share.Turn(ctx)
			return err
		}
		var err error
		for err == nil {
			err = turn("flood", mib)
		}
		wantCode(t, err, 429, "share_exceeded")
		if small, other := turn("flood", 100), turn("other", mib); small != nil || other != nil {
			t.Errorf("its own small request got %v, and another's large one %v", small, other)
		}
	})
}

func TestSmallRequestsLeaveCoresToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bareGate(t)
		count := func(take func(context.Context, string, int64) (*Reservation, error), name string) (turns int64) {
			for ; ; turns++ {
				if _, err := take(t.Context(), name, 100); err != nil {
					return turns
				}
			}
		}
		cores := g.turns.cores
		g.noteCaller("alone")
		if computing, committing := count(g.computeTurn, "alone"), count(g.commitTurn, "alone"); computing != cores || committing != maxCommitting {
			t.Errorf("alone, a principal got %d and %d turns", computing, committing)
		}
		g.noteCaller("other")
		if computing, committing := count(g.computeTurn, "other"), count(g.commitTurn, "other"); computing != max(cores/2, 1) || committing != min(2*cores, maxCommitting) {
			t.Errorf("beside another, a principal got %d and %d turns on %d cores", computing, committing, cores)
		}
	})
}

func TestHeavyStepsTakeTurnsOnAContendedGateway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bareGate(t)
		waited := func(name string, turns int64) time.Duration {
			start := time.Now()
			for range turns {
				t.Cleanup(g.workTurn(t.Context(), name))
			}
			return time.Since(start)
		}
		share := max(g.turns.cores/2, 1)
		g.noteCaller("busy")
		if wait := waited("busy", 100); wait != 0 {
			t.Errorf("alone, a principal waited %v", wait)
		}
		g.noteCaller("other")
		if busy, other, pool := waited("busy", share), waited("other", share), waited(poolPrincipal, 100); busy+other+pool != 0 {
			t.Errorf("within their shares, two principals waited %v and %v, and the pool %v", busy, other, pool)
		}
		if wait := waited("busy", 1); wait != workWait {
			t.Errorf("past its share, a principal went on after %v, want %v", wait, workWait)
		}
		// A collect waits once, at the file that makes it large.
		collect := &collectTurn{gate: g, principal: "busy"}
		defer collect.release()
		for i, want := range []time.Duration{0, workWait, 0} {
			start := time.Now()
			if collect.add(t.Context(), chunkBytes-1); time.Since(start) != want {
				t.Errorf("file %d waited %v, want %v", i, time.Since(start), want)
			}
		}
	})
}

func TestParsedCommandsCountAgainstTheShare(t *testing.T) {
	g, code := bareGate(t), strings.Repeat("a|", 1000)+"a"
	command := shell.ParseScript(code)
	var err error
	for held := int64(0); err == nil; held += CommandSize(command) {
		if held > requestBytesEach {
			t.Fatalf("requests of %d bytes hold %d bytes of commands", len(code), held)
		}
		ctx, share := g.OpenShare(t.Context(), agent("flood"))
		if err = share.ReserveRequest(ctx, int64(len(code))); err == nil {
			err = share.coverCommand(command)
		}
	}
	wantCode(t, err, 429, "share_exceeded")
}

func TestShadowQueueIsBoundedInBytes(t *testing.T) {
	g := bareGate(t)
	// An evaluation is stuck until the gate stops, and then the waiting ones are skipped.
	g.shadows.mu.Lock()
	g.shadows.failing = true
	defer g.shadows.mu.Unlock()
	defer g.stop()
	queue := func(name string) (waiting int64) {
		r := &evaluation{who: Caller{Principal: agent(name)}}
		r.req.Script = make([]byte, mib)
		g.compareShadow(r)
		used, _ := g.shadows.room.load()
		return used.count
	}
	for range 9 {
		queue("flood")
	}
	if waiting := queue("other"); waiting != 5 {
		t.Errorf("%d wait, want one principal's 4 MiB and the other's one", waiting)
	}
}

func TestMemoryQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bareGate(t)
		start := func(mebibytes int64, sandbox bool) (*claim, error) {
			c := &claim{account: g.account("agent"), capacity: g.capacity, quota: 1024 * mib, sandbox: sandbox}
			if c.reserve(mebibytes * mib) {
				return c, nil
			}
			err := g.queue(t.Context(), c)
			if err != nil {
				c.release()
			}
			return c, err
		}
		refused := func(mebibytes int64, status int, after time.Duration) {
			t.Helper()
			began := time.Now()
			_, err := start(mebibytes, false)
			wantCode(t, err, status, "memory_quota")
			if waited := time.Since(began); waited != after {
				t.Errorf("the refusal came after %v, want %v", waited, after)
			}
		}
		refused(1025, 403, 0)
		run, _ := start(600, false)
		refused(600, 429, time.Minute)

		time.AfterFunc(time.Second, run.release)
		sandbox, err := start(600, true)
		if err != nil {
			t.Fatalf("after its own run ended: %v", err)
		}
		refused(600, 429, 0)
		sandbox.release()

		g.account("agent").elsewhere = store.Usage{Containers: 1, MemoryBytes: 600 * mib}
		refused(600, 429, 0)
		if _, err := start(424, false); err != nil {
			t.Fatal(err)
		}
		refused(1, 429, time.Minute)
	})
}

func TestDefaultMemoryQuota(t *testing.T) {
	vm := &runner.VM{KernelMemoryBytes: 104 * mib, Accelerator: runner.AcceleratorKVM}
	for _, c := range []struct {
		budget, ceiling, want int64
		vm                    *runner.VM
	}{{32768, 2048, 16384, nil}, {2200, 2048, 4096, nil}, {12288, 8192, 8256, nil}, {12288, 8192, 8658, vm}} {
		allowance := policies.Allowance{Ceilings: policies.Limits{MemoryBytes: c.ceiling * mib}}
		if got := (Capacity{MemoryBytes: c.budget * mib}).defaultQuota(allowance, c.vm) / mib; got != c.want {
			t.Errorf("%+v: got %d MiB", c, got)
		}
	}
}

// lastWarm is a pool that always has one container ready.
type lastWarm struct{ Pool }

func (lastWarm) Take(want pool.Request) (runner.Sandbox, string, bool) {
	return nil, "", !want.LeaveLast
}

func TestTheLastWarmContainerIsLeftToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(Options{Now: time.Now, Pool: lastWarm{}})
		defer g.Close()
		take := func(name string, want bool) {
			t.Helper()
			g.noteCaller(name)
			if _, _, warm := g.takeWarm(name, pool.Request{}); warm != want {
				t.Errorf("%s got a warm container: %t", name, warm)
			}
		}
		take("flood", true)
		take("flood", true)
		take("other", true)
		take("flood", true)
		take("flood", false)
		take("other", true)
		time.Sleep(contentionTime)
		take("other", true)
	})
}
