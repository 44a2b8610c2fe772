//go:build postgres

package e2e

import "testing"

func TestReplicasUseAnApprovalOnce(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, askManyAtOnce())
	request := askable("true")
	request.Env["ASK"] = "seen on any replica"
	ann := b.Client("ann", "approver")
	id := askToRun(t, a.Agent, request).ID
	if shown := auditMust(ann.ApprovalRequest(t.Context(), id)); shown.Variables["ASK"] != request.Env["ASK"] {
		t.Errorf("the other replica shows %v", shown.Variables)
	}
	auditMust(ann.Reject(t.Context(), id, ""))
	wantOneUse(t, a, b)
}
