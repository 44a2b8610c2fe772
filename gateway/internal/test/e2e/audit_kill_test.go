package e2e

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// TestAuditKillUnderLoadLosesNoReceipt kills the real binary SALLYPORT_KILL_ROUNDS times.
func TestAuditKillUnderLoadLosesNoReceipt(t *testing.T) {
	t.Parallel()
	rounds := auditMust(strconv.Atoi(cmp.Or(os.Getenv("SALLYPORT_KILL_ROUNDS"), "3")))
	dir := gt.NewState(t, gt.Options{})
	key := auditKey(dir)
	trust := audit.Trust{Key: &key}
	for range rounds {
		for _, text := range auditLoadUntilKilled(t, gt.Spawn(t, dir, "--pool", "0"), 20+rand.IntN(300)) {
			trust.Receipts = append(trust.Receipts, auditMust(audit.ParseReceipt([]byte(text))))
		}
	}
	last := serveCold(t, dir)
	waitForNoContainers(t, last)
	last.Stop()
	report, err := admin.VerifyLog(t.Context(), dir, trust, nil)
	if err != nil || report.Unfinished != 0 || len(trust.Receipts) < 20*rounds {
		t.Fatalf("with %d receipts: %+v, %v", len(trust.Receipts), report, err)
	}
	t.Logf("%d rounds: all %d receipts are in the log of %d records", rounds, len(trust.Receipts), report.Records)
}

// auditLoadUntilKilled kills the gateway once so many decisions are acknowledged, while more are in flight.
func auditLoadUntilKilled(t *testing.T, g *gt.Gateway, enough int) (receipts []string) {
	var mu sync.Mutex
	keep := func(d client.Decision) {
		mu.Lock()
		defer mu.Unlock()
		if receipts = append(receipts, d.Receipt); len(receipts) == enough {
			g.Kill()
		}
	}
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			var err error
			for err == nil {
				var decision client.Decision
				if caller == 0 {
					_, err = g.Agent.RunStream(t.Context(), python("print(1)"), client.Stream{Decided: keep})
				} else if decision, err = g.Agent.Check(t.Context(), python("print(1)")); err == nil {
					keep(decision)
				}
			}
			if _, refused := errors.AsType[*client.Problem](err); refused {
				t.Errorf("the gateway refused: %v", err)
			}
		})
	}
	callers.Wait()
	return receipts
}
