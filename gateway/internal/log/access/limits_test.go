package access

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

func agent(n int) auth.Principal {
	return auth.Principal{Name: fmt.Sprint("agent", n), Role: auth.RoleAgent}
}

func code(_ func(), err error) string {
	if err == nil {
		return ""
	}
	return problem.From(err).Code
}

func TestRateLimitsForgetIdlePrincipals(t *testing.T) {
	limits, now := NewLimits(), time.Now()
	for i := range agentRequestBurst + 1 {
		if err := limits.AllowRequest(agent(-1), now); (err == nil) != (i < agentRequestBurst) {
			t.Fatalf("request %d: %v", i, err)
		}
		if err := limits.AllowRequest(agent(i), now); err != nil {
			t.Fatal(err)
		}
	}
	if err := limits.AllowRequest(agent(-1), now.Add(time.Minute)); err != nil || len(limits.agentRequests.buckets) != 1 {
		t.Errorf("a minute later: %v, with %d buckets", err, len(limits.agentRequests.buckets))
	}
}

func TestReadsAreSharedAmongPrincipals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := NewLimits()
		var ends []func()
		for i := range agentReadsTotal {
			who := agent(i / agentReadsEach)
			end, err := limits.BeginRead(t.Context(), who)
			if ends = append(ends, end); err != nil {
				t.Fatal(err)
			}
			if i == agentReadsEach-1 && code(limits.BeginRead(t.Context(), who)) != "too_many_reads" {
				t.Error("one agent took more than its share")
			}
		}
		if code(limits.BeginRead(t.Context(), agent(-1))) != "too_many_reads" {
			t.Error("the agents took more than the total")
		}
		if _, err := limits.BeginRead(t.Context(), auth.Principal{Name: "auditor", Role: auth.RoleAuditor}); err != nil {
			t.Errorf("agents kept an auditor out: %v", err)
		}
		scanner := auth.Principal{Name: "ci", Role: auth.RoleAuditor}
		for range otherReadsEach {
			_, _ = limits.BeginScan(t.Context(), scanner)
		}
		if code(limits.BeginScan(t.Context(), scanner)) != "too_many_reads" || code(limits.BeginRead(t.Context(), scanner)) != "" {
			t.Error("scans are not limited apart from reads")
		}
		time.AfterFunc(time.Second, ends[0])
		last, err := limits.BeginRead(t.Context(), agent(-1))
		if err != nil {
			t.Fatalf("a read did not wait for its turn: %v", err)
		}
		for _, end := range append(ends[1:], last) {
			end()
		}
		if n := len(limits.agentReads.shares); n != 0 {
			t.Errorf("%d principals are still remembered", n)
		}
	})
}

func TestReplaysRunOneAtATimeAndInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, order := NewLimits(), make(chan string, 2)
		begin := func(name string) (func(), error) {
			return limits.beginReplay(t.Context(), auth.Principal{Name: name}, time.Now(), time.Second)
		}
		first, _ := begin("a")
		if got := code(begin("b")); got != "replay_busy" {
			t.Errorf("a second replay: %q", got)
		}
		for _, name := range []string{"a", "b"} {
			go func() {
				end, _ := begin(name)
				order <- name
				end()
			}()
			synctest.Wait()
		}
		if first(); <-order+<-order != "ba" {
			t.Error("one principal ran twice while another waited")
		}
		for range replayBurst {
			end, _ := begin("c")
			end()
		}
		if got := code(begin("c")); got != "rate_limited" {
			t.Errorf("past the burst: %q", got)
		}
	})
}
