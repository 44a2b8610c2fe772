package bench

import (
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// BenchmarkBudget times the execs of a principal with a budget and of one without, in turn, and then leaves their sandboxes idle.
func BenchmarkBudget(b *testing.B) {
	const rounds, idle = 300, 10 * time.Second
	const data = "principals: {metered: {budget: {runs: 100000, cpu_time: 1h, egress_bytes: 1GiB, per: 366d}}}\n"
	onBackends(b, func(b *testing.B, config string) {
		g := gt.Spawn(b, gt.NewState(b, gt.Options{Config: config, Files: map[string]string{"policies/data.yaml": data}}), "--pool", "0")
		exec := func(c *client.Client) func() error {
			created, err := c.CreateSandbox(b.Context(), client.Request{Profile: "build"})
			gt.Must(b, err)
			agent := newPoster(b, g.URL, c.Token)
			return func() error {
				return agent.post("/v1/sandboxes/"+created.Sandbox.ID+"/exec", `{"command": ["true"]}`, `"exit_code":0`)
			}
		}
		metered := g.Client("metered", "agent")
		charged := func() int64 {
			budgets, err := metered.Budgets(b.Context())
			gt.Must(b, err)
			return budgets[0].Spent.CPUTimeMS
		}
		var with, without samples
		execWith, execWithout := exec(metered), exec(g.Agent)
		for range rounds {
			with.time(b, execWith)
			without.time(b, execWithout)
		}
		before := charged()
		time.Sleep(idle)
		report(b, map[string]float64{"with-ms": with.median(), "without-ms": without.median(), "idle-charged-ms/s": float64(charged()-before) / idle.Seconds()})
	})
}
