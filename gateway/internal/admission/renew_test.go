package admission_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

const neverIdle = "doors: {rest: {idle: 0}}\n"

func (r *rig) createRenewable(ttl string) *admission.Container {
	r.t.Helper()
	parsed, err := request.Parser{}.Parse(policies.ActionCreate, client.Request{TTL: ttl})
	must(r.t, err)
	grant, err := r.gate.Require(r.t.Context(), caller("a"), admission.NewCreate(parsed, nil).With(admission.SandboxOptions{Renewable: true}))
	must(r.t, err)
	c, err := grant.Create(r.t.Context())
	must(r.t, err)
	return c
}

func wantExpiry(t *testing.T, c *admission.Container, age time.Duration) {
	t.Helper()
	<-c.Removed()
	if c.Ended() != admission.EndExpired || time.Since(c.Created) != age || !c.Expiry().Equal(time.Now()) {
		t.Errorf("it ended as %q after %v and says %v, want %v", c.Ended(), time.Since(c.Created), c.Expiry().Sub(c.Created), age)
	}
}

func TestRenewalMovesTheEndBothWays(t *testing.T) {
	withRig(t, neverIdle, 2, func(t *testing.T, r *rig) {
		longer := r.createRenewable("1m")
		time.Sleep(59 * time.Second)
		must(t, longer.Renew(t.Context(), caller("a"), time.Hour))
		wantExpiry(t, longer, time.Hour+59*time.Second)
		r.want(t, "decision allow", "decision allow", "outcome done", "outcome expired")
		wantProblem(t, longer.Renew(t.Context(), caller("a"), time.Hour), 410, "sandbox_ended")

		shorter := r.createRenewable("1h")
		must(t, shorter.Renew(t.Context(), caller("a"), time.Second))
		wantExpiry(t, shorter, time.Second)
	})
}

func TestRenewalsCannotPassTheCeiling(t *testing.T) {
	withRig(t, neverIdle, 2, func(t *testing.T, r *rig) {
		c := r.createRenewable("3h")
		time.Sleep(2 * time.Hour)
		wantProblem(t, c.Renew(t.Context(), caller("a"), 2*time.Hour+time.Millisecond), 403, "limits.ttl")
		wantProblem(t, c.Renew(t.Context(), caller("b"), time.Minute), 404, "sandbox_not_found")
		// The back end was told of the old ceiling, and would end the container there.
		r.revision.Store(loadPolicy(t, neverIdle+"defaults: {ceilings: {ttl: 24h}}\n"))
		wantProblem(t, c.Renew(t.Context(), caller("a"), 3*time.Hour), 400, "ttl_fixed")
		must(t, c.RenewWithin(t.Context(), caller("a"), 3*time.Hour))
		wantExpiry(t, c, 4*time.Hour)
	})
}

func TestRenewalNeedsItsRecord(t *testing.T) {
	withRig(t, neverIdle, 2, func(t *testing.T, r *rig) {
		c := r.createRenewable("1m")
		synctest.Wait()
		r.setLogDown(true)
		wantProblem(t, c.Renew(t.Context(), caller("a"), time.Hour), 503, "log_unavailable")
		r.setLogDown(false)
		wantExpiry(t, c, time.Minute)
	})
}

func TestBackgroundProcessMayOutlastTheFirstTTL(t *testing.T) {
	withRig(t, neverIdle, 2, func(t *testing.T, r *rig) {
		for c, want := range map[*admission.Container]time.Duration{r.createRenewable("1m"): 4 * time.Hour, r.mustCreate("a", client.Request{TTL: "1m"}): time.Minute} {
			parsed, err := request.Parser{}.Parse(policies.ActionExec, client.Request{Command: []string{"serve"}, Background: true})
			must(t, err)
			grant, err := r.gate.Require(t.Context(), caller("a"), admission.NewExec(c, parsed))
			must(t, err)
			if grant.Abandon(); grant.Spec().Program.Limits.TimeoutMS != want.Milliseconds() {
				t.Errorf("got %+v, want a timeout of %v", grant.Spec().Program.Limits, want)
			}
		}
	})
}
