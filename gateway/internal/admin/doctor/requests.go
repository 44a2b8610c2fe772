package doctor

import (
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/policies"
)

// Caller is who sends the doctor's requests.
func Caller() admission.Caller {
	return admission.Caller{Principal: auth.Principal{Name: "system:doctor", Role: auth.RoleAgent}, Door: admission.DoorInternal}
}

// WorkspaceLabels are the caller's labels while it probes a workspace.
func WorkspaceLabels() map[string]string { return map[string]string{"workspace": "true"} }

// Runs returns the runs that [Prober.Tier] needs policy to allow. It sends none.
func (p Prober) Runs(tier string, allowed policies.Allowance) []client.Request {
	runs := []client.Request{p.confinementRequest(tier, allowed, 0)}
	for _, probe := range p.fatalLimits(tier, allowed) {
		runs = append(runs, probe.request)
	}
	return runs
}

// WorkspaceRequests returns the create and the execs with which [Prober.Tier] probes a workspace. It sends none.
func (p Prober) WorkspaceRequests(tier string, allowed policies.Allowance) (create client.Request, execs []client.Request) {
	return p.workspaceRequest(tier, allowed), []client.Request{plantRequest(), p.containmentRequest(tier, "{}")}
}
