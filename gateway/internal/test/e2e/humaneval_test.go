//go:build corpus

package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// runCorpus runs every program and then a broken one, under the default profile, and returns what each gave.
func runCorpus(t *testing.T, g *gt.Gateway, beforeEach func()) (results []client.Result) {
	t.Helper()
	programs := humanEval(t)
	for i, program := range append(programs, strings.Replace(programs[0], "return True", "return False", 1)) {
		beforeEach()
		result := mustRun(t, g.Agent, python(program))
		if i < len(programs) && (result.ExitCode == nil || *result.ExitCode != 0) {
			t.Errorf("HumanEval/%d: %s", i, toJSON(t, result))
		}
		result.DurationMS, result.Usage = 0, client.Usage{}
		results = append(results, result)
	}
	broken := results[len(programs)]
	wantExit(t, broken, 1, "")
	if !strings.HasPrefix(broken.Stderr, "Traceback (most recent call last):\n  File \"/workspace/main.py\"") || !strings.HasSuffix(broken.Stderr, "AssertionError\n") {
		t.Errorf("the broken program's traceback is %q", broken.Stderr)
	}
	return results
}

func TestCorpusPassesAlikeWarmAndCold(t *testing.T) {
	t.Parallel()
	cold := runCorpus(t, gt.Start(t, gt.Options{}), func() {})
	g := gt.Start(t, gt.Options{Pool: 2})
	warm := runCorpus(t, g, func() {
		gt.Eventually(t, "a warm container", func() bool { return g.Metric("sallyport_pool_ready") > 0 })
	})
	if starts := g.Metric(warmStarts); starts != float64(len(warm)) {
		t.Errorf("%g of %d runs were warm", starts, len(warm))
	}
	if diff := cmp.Diff(cold, warm); diff != "" {
		t.Error(diff)
	}
}

func TestCorpusPassesOnEveryOCIRuntime(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"crun", "runc", "runsc"} {
		t.Run(runtime, func(t *testing.T) { runCorpus(t, gt.Start(t, gt.Options{Pool: 2, Config: gt.OCI(runtime)}), func() {}) })
	}
}

func TestCorpusPassesUnderGVisor(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 2, Config: "isolation: {default: gvisor}\n"})
	if kernel := mustRun(t, g.Agent, shell("dmesg")); !strings.Contains(kernel.Stdout, "gVisor") {
		t.Fatalf("this is not gVisor: %+v", kernel)
	}
	runCorpus(t, g, func() {})
}
