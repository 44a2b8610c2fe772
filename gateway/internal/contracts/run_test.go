package contracts

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

func TestOnlyTheModulesOwnFaultIsAVerdict(t *testing.T) {
	const inconclusive = "503 validation_inconclusive"
	facts, answered := printed(goodFacts), printed(`{"answers": [{"value": 1}]}`)
	stopped := func(status runner.Status) sandboxes.Result {
		result := ended(runner.Result{Status: status, Duration: 8 * time.Second})
		result.Spec.Program.Limits.CPUTimeMS = 2000
		return result
	}
	control := func(wall, cpu time.Duration) sandboxes.Result {
		return ended(runner.Result{Status: "exited", Duration: wall * time.Millisecond, CPUTime: cpu * time.Millisecond})
	}
	timeout, quick, notFound := stopped("timeout"), control(700, 300), ended(runner.Result{Status: "exited", ExitCode: 127})
	for name, c := range map[string]struct {
		results []sandboxes.Result
		want    string
	}{
		"the first sandbox fails":       {[]sandboxes.Result{stopped("failed")}, inconclusive},
		"the module's sandbox fails":    {[]sandboxes.Result{facts, stopped("failed")}, inconclusive},
		"the gateway stops":             {[]sandboxes.Result{facts, stopped("cancelled")}, inconclusive},
		"the image has no Python":       {[]sandboxes.Result{notFound}, inconclusive},
		"the module exits with 127":     {[]sandboxes.Result{facts, notFound}, "pass=false"},
		"a time-out on a busy host":     {[]sandboxes.Result{facts, timeout, control(2500, 300)}, inconclusive},
		"the control times out too":     {[]sandboxes.Result{timeout, timeout}, inconclusive},
		"a stall that has passed":       {[]sandboxes.Result{facts, timeout, quick, answered}, "pass=true"},
		"two time-outs on a quiet host": {[]sandboxes.Result{facts, timeout, quick, timeout, quick}, "pass=false"},
		"CPU time that is overcounted":  {[]sandboxes.Result{facts, stopped("cpu_limit"), control(1500, 1500)}, inconclusive},
		"CPU time that is true":         {[]sandboxes.Result{facts, stopped("cpu_limit"), control(5000, 100)}, "pass=false"},
	} {
		s := &script{results: c.results}
		verdict, err := s.validate(t)
		got := fmt.Sprintf("pass=%t", verdict.Pass)
		if p, ok := errors.AsType[*problem.Error](err); ok {
			got, err = fmt.Sprintf("%d %s", p.Status, p.Code), nil
		}
		if err != nil || got != c.want || len(s.results) > 0 {
			t.Errorf("%s: got %s, %v with %d runs left; want %s", name, got, err, len(s.results), c.want)
		}
	}
}
