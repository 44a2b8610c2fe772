package contracts

import (
	"errors"
	"fmt"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

func TestOnlyTheModulesOwnFaultIsAVerdict(t *testing.T) {
	const inconclusive = "503 validation_inconclusive"
	facts, answered := printed(goodFacts), printed(`{"answers": [{"value": 1}]}`)
	stopped := func(status string) client.Result {
		return client.Result{Status: status, DurationMS: 8000, Usage: client.Usage{CPUTimeLimitMS: 2000}}
	}
	control := func(wallMS, cpuMS int64) client.Result {
		return client.Result{Status: "exited", ExitCode: new(0), DurationMS: wallMS, Usage: client.Usage{CPUTimeMS: cpuMS}}
	}
	timeout, quick, notFound := stopped("timeout"), control(700, 300), client.Result{Status: "exited", ExitCode: new(127)}
	for name, c := range map[string]struct {
		results []client.Result
		want    string
	}{
		"the first sandbox fails":       {[]client.Result{stopped("failed")}, inconclusive},
		"the module's sandbox fails":    {[]client.Result{facts, stopped("failed")}, inconclusive},
		"the gateway stops":             {[]client.Result{facts, stopped("cancelled")}, inconclusive},
		"the image has no Python":       {[]client.Result{notFound}, inconclusive},
		"the module exits with 127":     {[]client.Result{facts, notFound}, "pass=false"},
		"a time-out on a busy host":     {[]client.Result{facts, timeout, control(2500, 300)}, inconclusive},
		"the control times out too":     {[]client.Result{timeout, timeout}, inconclusive},
		"a stall that has passed":       {[]client.Result{facts, timeout, quick, answered}, "pass=true"},
		"two time-outs on a quiet host": {[]client.Result{facts, timeout, quick, timeout, quick}, "pass=false"},
		"CPU time that is overcounted":  {[]client.Result{facts, stopped("cpu_limit"), control(1500, 1500)}, inconclusive},
		"CPU time that is true":         {[]client.Result{facts, stopped("cpu_limit"), control(5000, 100)}, "pass=false"},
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
