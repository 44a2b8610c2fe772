//go:build postgres

package e2e

import (
	"net/http"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestReplicasPassOnProgressAndEarlyRefusals(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{Files: map[string]string{"policies/data.yaml": smallTransfers}})
	id := createSandbox(t, a.Agent, patient(client.Request{}))
	wantProgress(t, b.Agent, id)
	wantRefusalAfterUpload(t, b, http.MethodPut, "/v1/sandboxes/"+id+"/files/a", 403, "denied")
}

func TestReplicasKeepACallersTagsAndAddressUntilErasure(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{})
	box := newBox(t, a.Agent, client.Request{Tags: map[string]string{"user": "ada"}})
	exec := b.Do(a.Agent.Token, http.MethodPost, "/v1/sandboxes/"+box.id+"/exec", `{"command": ["true"]}`, client.TagsHeader, "task=1", "X-Forwarded-For", "192.0.2.7")
	records := a.Records(audit.Filter{Tags: audit.Tags{"user": "ada", "task": "1"}})
	if len(records) != 1 {
		t.Fatalf("got %+v after %+v", records, exec)
	}
	if from := auditMust(records[0].Caller()); from.Address != "127.0.0.1" || from.ForwardedFor != "192.0.2.7" {
		t.Errorf("got %+v", from)
	}
	gt.Must(t, a.Agent.DeleteSandbox(t.Context(), box.id))
	a.Outcome(box.id)
	descriptions := func() (n int) {
		gt.Must(t, replicaDatabase(t, a).QueryRowContext(t.Context(), "SELECT count(*) FROM sandboxes WHERE position('ada'::bytea IN description) > 0").Scan(&n))
		return n
	}
	before := descriptions()
	auditMust(b.Admin.AuditErase(t.Context(), box.id, "asked"))
	if after := descriptions(); before != 1 || after != 0 {
		t.Errorf("%d descriptions had the tag, and %d still have", before, after)
	}
}
