//go:build postgres

package e2e

import (
	"net/http"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// replicasWithDocker returns two replicas that both have the Docker tests' image.
func replicasWithDocker(t *testing.T, config, data string) (a, b *gt.Gateway) {
	t.Helper()
	one, other := replicaFolders(t, gt.Options{Config: config, Files: map[string]string{"policies/data.yaml": data}})
	for _, dir := range []string{one, other} {
		dockerSign(t, dir, dockerImage, dockerBusybox(t, v1.Config{Cmd: []string{"sh"}}, nil))
	}
	return serveCold(t, one), serveCold(t, other)
}

func TestReplicasAllCutOffASuspendedPrincipal(t *testing.T) {
	t.Parallel()
	site, reached, left := holdingSite(t)
	a, b := replicasWithDocker(t, egressConfig, suspendPolicy(site))
	admin := b.Client("root", "admin")
	// The sandbox and the Docker container are on one replica. The calls, the run and the suspension go to the other.
	wantAllWorkCutOff(t, a, a.Agent, b.Agent, site, reached, left, func() { auditMust(admin.SuspendPrincipal(t.Context(), suspension("agent"))) })
	for _, g := range []*gt.Gateway{a, b} {
		_, err := g.Agent.Sandboxes(t.Context())
		gt.Problem(t, err, http.StatusForbidden, client.CodeSuspended)
		waitForNoContainers(t, g)
	}
}

func TestReplicasLetAnAdminEndSandboxesOnAnyOfThem(t *testing.T) {
	t.Parallel()
	a, b := replicasWithDocker(t, "", "{}")
	wantAdminEndsBothKinds(t, a, b.Client("root", "admin"))
}

func TestReplicasKeepASuspendedPrincipalsDisks(t *testing.T) {
	t.Parallel()
	one, other := replicaFolders(t, gt.Options{Config: "replica: {lease: 10m}\n", Files: map[string]string{"policies/data.yaml": acceptWorkspaces}})
	dockerSign(t, one, dockerImage, dockerBusybox(t, v1.Config{Cmd: []string{"sh"}}, nil))
	ctx, a, b := t.Context(), gt.Spawn(t, one, "--pool", "0"), serveCold(t, other)
	admin, coder := b.Client("root", "admin"), workspaceUser(t, a, "coder")
	kept, snapshot := suspendOwner(t, a, admin, coder)
	dockerWantText(t, toJSON(t, auditMust(admin.AnyChanges(ctx, kept.id))), "/note")

	// The other replica must not take the disks for gone when their first ttl ends.
	db := replicaDatabase(t, b)
	published := func() (expires time.Time) {
		gt.Must(t, db.QueryRow("SELECT expires FROM sandboxes WHERE id = $1", "disk/"+snapshot.ID).Scan(&expires))
		return expires
	}
	gt.Eventually(t, "a later expiry", func() bool { return published().Sub(snapshot.ExpiresAt) >= time.Hour })
	coder.URL = b.URL
	auditMust(admin.ResumePrincipal(ctx, suspension("coder")))
	if list := auditMust(coder.Snapshots(ctx)); len(list) != 1 || !list[0].ExpiresAt.After(snapshot.ExpiresAt) {
		t.Errorf("after the resume the other replica lists %+v", list)
	}
	kept.prints("cat /note", "evidence\n")
	gt.Eventually(t, "the true expiry", func() bool { return published().Sub(snapshot.ExpiresAt) < time.Hour })
	gt.Must(t, admin.DeleteAnySandbox(ctx, snapshot.ID))
	gt.Must(t, admin.DeleteAnySandbox(ctx, kept.id))
	_, err := coder.Exec(ctx, kept.id, shell("true"))
	dockerWantText(t, gt.Problem(t, err, http.StatusGone, "sandbox_ended").Detail, "an admin deleted it")
	waitForNoContainers(t, a)

	// A replica that does not answer is named, and is not taken to have nothing.
	a.Kill()
	if list := auditMust(admin.AllSandboxes(ctx, client.SandboxFilter{})); len(list.Unreachable) != 1 {
		t.Errorf("got %+v", list)
	}
	gt.Problem(t, admin.DeleteAnySandbox(ctx, "any"), http.StatusServiceUnavailable, "replica_unreachable")
}
