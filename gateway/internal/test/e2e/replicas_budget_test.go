//go:build postgres

package e2e

import (
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestReplicasShareABudgetOfRuns(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{Files: map[string]string{"policies/data.yaml": teamBudget("runs: 10")}})
	raceForTenRuns(t, a, b)
}

func TestReplicasShareABudgetOfCPUTime(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{Files: map[string]string{"policies/data.yaml": teamBudget("cpu_time: 500ms")}})
	burnBesideADaemon(t, a, b)
}

func TestReplicasShareABudgetOfEgress(t *testing.T) {
	t.Parallel()
	site, options := endlessSite(t)
	a, b := startReplicas(t, options)
	drainATunnel(t, site, a, b)
}
