package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestRetriesRunOnce(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	key, request := client.WithIdempotencyKey("one"), patient(shell("echo started; sleep 1; cat /proc/sys/kernel/random/uuid"))

	// The first caller drops while its program runs.
	ctx, drop := context.WithCancel(t.Context())
	defer drop()
	started := make(signalWriter)
	go func() { _, _ = g.Agent.RunStream(ctx, request, client.Stream{Stdout: started}, key) }()
	<-started
	drop()
	outputs := make([]strings.Builder, 4)
	var retries sync.WaitGroup
	for i := range outputs {
		retries.Go(func() {
			if response, err := g.Agent.RunStream(t.Context(), request, client.Stream{Stdout: &outputs[i]}, key); err != nil || response.Result.Status != "exited" {
				t.Errorf("got %+v, %v", response.Result, err)
			}
		})
	}
	retries.Wait()
	plain, err := g.Agent.Run(t.Context(), request, key)
	gt.Must(t, err)
	for i := range outputs {
		wantExit(t, *plain.Result, 0, outputs[i].String())
	}
	if decisions := g.Records(audit.Filter{Kind: audit.KindDecision}); len(decisions) != 1 {
		t.Errorf("%d decisions", len(decisions))
	}

	_, err = g.Agent.Run(t.Context(), shell("true"), key)
	gt.Problem(t, err, 422, "idempotency_key_reused")
	theirs, err := g.Client("other", "agent").Run(t.Context(), request, key)
	if err != nil || theirs.Result.Stdout == plain.Result.Stdout {
		t.Errorf("another principal got %+v, %v", theirs.Result, err)
	}

	g.Stop()
	_, err = serveCold(t, g.Dir).Agent.Run(t.Context(), request, key)
	if problem := gt.Problem(t, err, 409, "already_done"); !strings.Contains(problem.Detail, plain.Decision.ID) {
		t.Errorf("after a restart: %s", problem.Detail)
	}
}

func TestRetryRunsWhatNeverStarted(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "engine: {host: 'unix://" + filepath.Join(t.TempDir(), "absent.sock") + "'}\n"})
	key, request := client.WithIdempotencyKey("one"), patient(shell("echo ran"))
	for range 2 {
		_, err := g.Agent.Run(t.Context(), request, key)
		gt.Problem(t, err, 503, "engine_unavailable")
	}
	g.Stop()
	gt.WriteFile(t, g.Dir+"/config.yaml", "")
	response, err := serveCold(t, g.Dir).Agent.Run(t.Context(), request, key)
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, "ran\n")
}
