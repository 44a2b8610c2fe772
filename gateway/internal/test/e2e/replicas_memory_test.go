//go:build postgres

package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestReplicasShareOneMemoryQuota(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{Files: map[string]string{"policies/data.yaml": "defaults: {memory: 150MiB}\n"}})
	var requests sync.WaitGroup
	for _, g := range slices.Repeat([]*gt.Gateway{a, b}, 8) {
		requests.Go(func() {
			if _, err := g.Agent.CreateSandbox(t.Context(), client.Request{}); err != nil && !strings.Contains(err.Error(), "memory_quota") {
				t.Error(err)
			}
		})
	}
	requests.Wait()
	held := auditMust(b.Agent.Sandboxes(t.Context()))
	if len(held) != 2 {
		t.Fatalf("%d sandboxes of 72 MiB started", len(held))
	}
	gt.Must(t, a.Agent.DeleteSandbox(t.Context(), held[0].ID))
	for _, g := range []*gt.Gateway{a, b} {
		wantExit(t, mustRun(t, g.Agent, patient(shell("true"))), 0, "")
	}
}
