package policies_test

import (
	"errors"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/sallyport-dev/sallyport/policies"
)

// stallingTracer simulates a host that gives the evaluation no CPU for a while.
type stallingTracer struct{ stall time.Duration }

func (*stallingTracer) Enabled() bool               { return true }
func (*stallingTracer) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (s *stallingTracer) TraceEvent(topdown.Event) {
	time.Sleep(s.stall)
	s.stall = 0
}

func TestWaitingForACPUDoesNotCountTowardsTheTimeout(t *testing.T) {
	revision := load(t)
	revision.SetTimeLimits(400*time.Millisecond, time.Minute)
	if verdict, err := revision.EvaluateWithTracer(t.Context(), plainRun(), &stallingTracer{500 * time.Millisecond}); err != nil || !verdict.Allow {
		t.Errorf("got %+v, %v", verdict, err)
	}
}

func TestAStarvedEvaluationIsOverloaded(t *testing.T) {
	revision := load(t)
	revision.SetTimeLimits(time.Minute, time.Millisecond)
	if verdict, err := revision.EvaluateWithTracer(t.Context(), plainRun(), &stallingTracer{2 * policies.TimeSlice}); !errors.Is(err, policies.ErrOverloaded) || verdict.Allow {
		t.Errorf("got %+v, %v", verdict, err)
	}
}

func TestOnlyLongEvaluationsWaitForATurn(t *testing.T) {
	revision := load(t, "slow.rego", `package sallyport.site.slow

deny contains "x" if { input.door == "mcp"; some a in numbers.range(1, 1000); some b in numbers.range(1, 1000); a + b < 0 }
`)
	decide(t, revision, plainRun())
	for range cap(revision.Slots()) {
		revision.Slots() <- struct{}{}
	}
	revision.SetTimeLimits(time.Minute, 100*time.Millisecond)
	// A garbage collection can make any one evaluation long.
	err := policies.ErrOverloaded
	for try := 0; try < 10 && err != nil; try++ {
		_, err = revision.Evaluate(t.Context(), plainRun())
	}
	if err != nil {
		t.Errorf("a short evaluation gave %v", err)
	}
	long := plainRun()
	long.Door = "mcp"
	if _, err := revision.Evaluate(t.Context(), long); !errors.Is(err, policies.ErrOverloaded) {
		t.Errorf("a long one gave %v", err)
	}
}
