package bench

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// compareWarm runs each program from a full pool and then on the host, both from a file and from an idle machine.
func compareWarm(b *testing.B, g *gt.Gateway, pool int, profile string, programs []string) {
	b.Helper()
	agent, script := newPoster(b, g.URL, g.Agent.Token), filepath.Join(b.TempDir(), "main.py")
	var warm, bare samples
	for _, program := range programs {
		body, err := json.Marshal(client.Request{Language: "python", Code: program, Profile: profile})
		gt.Must(b, err)
		gt.WriteFile(b, script, program)
		warm.time(b, func() error { return agent.post("/v1/runs", string(body), `"exit_code":0`) })
		settle(b, g, pool)
		bare.time(b, exec.Command(hostPython, "-I", script).Run)
		time.Sleep(100 * time.Millisecond)
	}
	if starts := g.Metric(`sallyport_starts_total{kind="warm"}`); starts != float64(len(programs)) {
		b.Fatalf("only %g of %d runs were warm", starts, len(programs))
	}
	logStages(b, g)
	report(b, map[string]float64{"warm-ms": warm.median(), "warm-p95-ms": warm.quantile(0.95), "python-ms": bare.median(), "x-python-time": warm.median() / bare.median()})
}

// BenchmarkWarmHumanEval runs OpenAI's HumanEval, each problem's solution with its tests, in the default pool.
func BenchmarkWarmHumanEval(b *testing.B) {
	const pool = 4
	file, err := os.Open(os.Getenv("HUMANEVAL"))
	if err != nil {
		b.Fatalf("set HUMANEVAL to the absolute path of HumanEval.jsonl.gz: %v", err)
	}
	defer file.Close()
	lines, err := gzip.NewReader(file)
	gt.Must(b, err)
	var programs []string
	for decoder := json.NewDecoder(lines); decoder.More(); {
		var p map[string]string
		gt.Must(b, decoder.Decode(&p))
		programs = append(programs, p["prompt"]+p["canonical_solution"]+"\n"+p["test"]+"\ncheck("+p["entry_point"]+")\n")
	}
	compareWarm(b, spawn(b, onOCI, pool), pool, "", programs)
}

// BenchmarkWarmPandas has the distribution's pandas on both sides.
func BenchmarkWarmPandas(b *testing.B) {
	const rounds, pool = 21, 2
	base := workspaceBase(b)
	// The entry stays empty until the gateway has switched to an image with pandas.
	g := spawn(b, onOCI+"pools: [{profile: standard, size: 2, preload: [pandas]}]\n", 0)
	_, err := g.Admin.BuildImage(b.Context(), base)
	gt.Must(b, err)
	settle(b, g, pool)
	compareWarm(b, g, pool, "standard", slices.Repeat([]string{"import pandas\n"}, rounds))
}
