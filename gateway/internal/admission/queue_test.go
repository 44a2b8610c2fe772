package admission_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// waitBehind fills a gateway of one container, and starts a second request. Result returns how that ended, and when.
func waitBehind(r *rig) (first *admission.Container, result func() (time.Duration, error)) {
	first = r.mustCreate("first", client.Request{})
	var waited time.Duration
	done, began := make(chan error), time.Now()
	go func() {
		_, err := r.create("second", client.Request{})
		waited = time.Since(began)
		done <- err
	}()
	synctest.Wait()
	if load := r.gate.Load(); load.Waiting != 1 || r.gate.Usage(caller("second").Principal).Containers != 1 {
		r.t.Errorf("the second request does not wait, or does not count in its principal's usage: %+v", load)
	}
	return first, func() (time.Duration, error) { err := <-done; return waited, err }
}

func TestAQueuedRequestStartsWhenThereIsRoom(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		first, result := waitBehind(r)
		r.want(t) // nothing is recorded while it waits
		time.Sleep(5 * time.Second)
		first.Delete()
		if waited, err := result(); waited != 5*time.Second || err != nil {
			t.Errorf("it waited %v, and got %v", waited, err)
		}
	})
}

func TestAQueuedRequestGivesUpUnrecorded(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		_, result := waitBehind(r)
		waited, err := result()
		wantProblem(t, err, 503, "overloaded")
		if usage := r.gate.Usage(caller("second").Principal); waited != queueWait || usage != (store.Usage{}) {
			t.Errorf("it waited %v, and still uses %+v", waited, usage)
		}
		r.want(t)
	})
}

func TestAQueuedRequestIsDecidedAgain(t *testing.T) {
	stricter := loadPolicy(t, "principals: {second: {containers: 0}}")
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		first, result := waitBehind(r)
		r.revision.Store(stricter)
		first.Delete()
		_, err := result()
		wantProblem(t, err, 403, "quota.containers")
	})
}

func TestARevokedTokenEndsItsContainerAndItsQueuedRequest(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		first, result := waitBehind(r)
		r.revoked.Store(true)
		waited, err := result()
		wantProblem(t, err, 401, "token_revoked")
		if first.Ended() != admission.EndRevoked || waited > time.Second {
			t.Errorf("after %v the container has ended as %q", waited, first.Ended())
		}
	})
}

func TestTheContainerQuotaIsPerPrincipalAndIsGivenBack(t *testing.T) {
	withRig(t, "defaults: {containers: 2}", 16, func(t *testing.T, r *rig) {
		r.mustCreate("agent", client.Request{})
		r.mustCreate("agent", client.Request{TTL: "10s"})
		_, err := r.create("agent", client.Request{})
		wantProblem(t, err, 403, "quota.containers")
		r.mustCreate("other", client.Request{})
		time.Sleep(10 * time.Second)
		r.want(t, "outcome expired")
		r.mustCreate("agent", client.Request{})
	})
}

func TestTheRateLimitRefills(t *testing.T) {
	withRig(t, "defaults: {rate: 1, burst: 2}", 16, func(t *testing.T, r *rig) {
		for _, burst := range []int{2, 1} {
			for range burst {
				r.mustCreate("agent", client.Request{})
			}
			_, err := r.create("agent", client.Request{})
			wantProblem(t, err, 429, "rate_limited")
			r.mustCreate("other", client.Request{})
			time.Sleep(time.Second)
		}
	})
}

func TestASpentLogBudgetRefusesUnrecorded(t *testing.T) {
	withRig(t, "defaults: {log_budget: 1MiB}", 16, func(t *testing.T, r *rig) {
		r.recorded.Store(1<<20 + 1)
		_, err := r.create("agent", client.Request{})
		wantProblem(t, err, 429, "log_budget_spent")
		if retry := problem.From(err).RetryAfter; retry != 3600 {
			t.Errorf("retry after %d s, want the hour that the log gave", retry)
		}
		r.want(t)
	})
}
