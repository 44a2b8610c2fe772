package admission_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// noticeTime is how long the gate may take to notice a suspension.
const noticeTime = 200 * time.Millisecond

func (r *rig) suspend(name string) {
	r.suspended.Store(&name)
	time.Sleep(noticeTime)
	synctest.Wait()
}

func TestSuspensionEndsOnlyThatPrincipalsContainers(t *testing.T) {
	withRig(t, "{}", 2, func(t *testing.T, r *rig) {
		kept, ended := r.mustCreate("first", client.Request{}), r.mustCreate("second", client.Request{})
		r.suspend("second")
		if kept.Ended() != "" || ended.Ended() != admission.EndPrincipalSuspended {
			t.Errorf("they ended as %q and %q", kept.Ended(), ended.Ended())
		}
		r.want(t, "outcome principal_suspended")
		// This one was let in by its door before the suspension.
		_, err := r.create("second", client.Request{})
		wantProblem(t, err, 403, "principal_suspended")

		r.suspended.Store(nil)
		again := r.mustCreate("second", client.Request{})
		if time.Sleep(time.Second); again.Ended() != "" {
			t.Errorf("a sandbox made right after the resume ended as %q", again.Ended())
		}
	})
}

func TestSuspensionRefusesAQueuedRequest(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		_, result := waitBehind(r)
		r.suspend("second")
		waited, err := result()
		wantProblem(t, err, 403, "principal_suspended")
		if usage := r.gate.Usage(caller("second").Principal); waited > noticeTime || usage.Containers != 0 {
			t.Errorf("it waited %v, and still uses %+v", waited, usage)
		}
		r.want(t)
	})
}

func TestSuspensionVoidsAGrantEvenAfterAResume(t *testing.T) {
	withRig(t, "{}", 1, func(t *testing.T, r *rig) {
		parsed, err := request.Parser{}.Parse(policies.ActionCreate, client.Request{})
		must(t, err)
		grant, err := r.gate.Require(t.Context(), caller("second"), admission.NewCreate(parsed, nil))
		must(t, err)
		r.suspend("second")
		r.suspended.Store(nil)
		_, err = grant.Create(t.Context())
		wantProblem(t, err, 403, "principal_suspended")
		r.want(t, "decision allow", "outcome not_started")
		if detail := string(r.entries[1].Payloads[audit.PayloadDetail]); r.last != nil || !strings.Contains(detail, "principal_suspended") {
			t.Errorf("a container was taken, or the outcome has %s", detail)
		}
	})
}
