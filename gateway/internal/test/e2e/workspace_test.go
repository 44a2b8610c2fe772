package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// The engine has neither a user namespace nor a disk quota, so the operator must accept both by name.
func TestWorkspaceOnAnEngineThatHoldsLess(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "backend: docker\n"})
	coder := workspaceUser(t, g, "coder")
	_, err := g.Agent.CreateSandbox(t.Context(), client.Request{Profile: "workspace"})
	if rules := gt.Rules(*gt.Problem(t, err, 403, "denied").Decision); !slices.Contains(rules, "limits.profile") {
		t.Errorf("without the label: denied by %v", rules)
	}
	_, err = coder.CreateSandbox(t.Context(), smallWorkspace())
	denial := gt.Problem(t, err, 403, "denied").Decision.Violations
	if len(denial) != 1 || denial[0].Rule != "isolation.enforced" || !strings.Contains(denial[0].Hint, "accept_unenforced") || !strings.Contains(denial[0].Hint, "disk") {
		t.Fatalf("got %+v", denial)
	}
	g.Stop()

	gt.WriteFile(t, g.Dir+"/policies/data.yaml", "accept_unenforced: [disk, user_namespace]\n")
	g = serveCold(t, g.Dir)
	coder.URL = g.URL
	b := newBox(t, coder, smallWorkspace())
	b.prints("echo hello > /etc/greeting; id -u", "0\n")
	g.Stop()

	coder.URL = serveCold(t, g.Dir).URL
	if resumed := b.prints("cat /etc/greeting", "hello\n").Resumed; resumed == nil {
		t.Error("the answer does not say that the sandbox was resumed")
	}
	if diff := cmp.Diff([]string{"added /etc/greeting " + sumOf("hello\n")[:8]}, b.changes()); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	waitForNoContainers(t, g)
}
