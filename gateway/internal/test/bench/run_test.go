package bench

import (
	"os"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func logStages(b *testing.B, g *gt.Gateway) {
	b.Helper()
	for _, stage := range []string{"verify", "policy", "record", "start", "run", "outcome"} {
		series := `{stage="` + stage + `"}`
		b.Logf("%-8s mean %.2f ms", stage, 1000*g.Metric("sallyport_stage_seconds_sum"+series)/g.Metric("sallyport_stage_seconds_count"+series))
	}
}

// The two sides take turns, each from the same idle machine.
func BenchmarkWarmRun(b *testing.B) {
	const rounds, pool = 60, 4
	g := spawn(b, "", pool)
	agent := newPoster(b, g.URL, g.Agent.Token)
	var warm, bare samples
	for range rounds {
		warm.time(b, func() error { return agent.post("/v1/runs", printTwo, `"stdout":"2\n"`) })
		settle(b, g, pool)
		bare.time(b, func() error { return command("2\n", hostPython, "-I", "-c", "print(2)") })
		time.Sleep(100 * time.Millisecond)
	}
	if starts := g.Metric(`sallyport_starts_total{kind="warm"}`); starts != rounds {
		b.Fatalf("only %g of %d runs were warm", starts, rounds)
	}
	logStages(b, g)
	report(b, map[string]float64{"warm-ms": warm.median(), "warm-p95-ms": warm.quantile(0.95), "python-ms": bare.median(), "x-python-time": warm.median() / bare.median()})
}

func BenchmarkExec(b *testing.B) {
	g := spawn(b, "", 0)
	created, err := g.Agent.CreateSandbox(b.Context(), client.Request{})
	gt.Must(b, err)
	container := gt.Docker(b, dockerRun("--detach", os.Getenv("BASE"), "sleep", "300")...)
	defer gt.Docker(b, "rm", "--force", container)
	agent := newPoster(b, g.URL, g.Agent.Token)
	var ours, theirs samples
	for range 100 {
		ours.time(b, func() error {
			return agent.post("/v1/sandboxes/"+created.Sandbox.ID+"/exec", `{"command": ["echo", "2"]}`, `"stdout":"2\n"`)
		})
		theirs.time(b, func() error { return command("2\n", "docker", "exec", container, "echo", "2") })
		time.Sleep(20 * time.Millisecond)
	}
	logStages(b, g)
	report(b, map[string]float64{"exec-ms": ours.median(), "docker-exec-ms": theirs.median(), "x-faster": theirs.median() / ours.median()})
}

func BenchmarkFreshContainers(b *testing.B) {
	const clients, length, pool = 4, 20 * time.Second, 4
	through := func(config string) float64 {
		g := spawn(b, config, pool)
		defer g.Stop()
		start := time.Now()
		rate := sustain(b, clients, length, func() func(int) error {
			agent := newPoster(b, g.URL, g.Agent.Token)
			return func(int) error { return agent.post("/v1/runs", printTwo, `"stdout":"2\n"`) }
		})
		// The clock runs on until the pool is as full as it was and every container is removed.
		runs := rate * time.Since(start).Seconds()
		settle(b, g, pool)
		return runs / time.Since(start).Seconds()
	}
	direct := sustain(b, clients, length, func() func(int) error {
		return func(int) error {
			return command("2\n", "docker", dockerRun(os.Getenv("BASE"), "python3", "-I", "-c", "print(2)")...)
		}
	})
	ours, plain := through(""), through("engine: {plain_network_none: true}\n")
	report(b, map[string]float64{"runs/s": ours, "docker-run/s": direct, "x-docker": ours / direct, "plain-runs/s": plain, "plain-x-docker": plain / direct})
}
