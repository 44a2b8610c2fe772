package sandboxes

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// AdminTarget is anyone's sandbox or snapshot on this replica. It can be described, deleted and have its changes listed, and gives no way in.
type AdminTarget struct {
	Description client.OwnedSandbox
	// One of these is set.
	sandbox  *Sandbox
	snapshot *admission.Disk
}

// AdminTargets returns every principal's sandboxes, of both kinds, and snapshots on this replica.
func (s *Service) AdminTargets() (all []AdminTarget) {
	s.mu.Lock()
	tenants := slices.Collect(maps.Values(s.tenants))
	s.mu.Unlock()
	for _, t := range tenants {
		for _, sb := range slices.Concat(t.list(false), t.list(true)) {
			if d := sb.describeOwned(); d.State != stateEnded {
				all = append(all, AdminTarget{Description: d, sandbox: sb})
			}
		}
	}
	for _, d := range s.Gate.AllSnapshots() {
		all = append(all, AdminTarget{snapshot: d, Description: client.OwnedSandbox{
			ID: d.ID, Kind: client.KindSnapshot, Principal: d.Owner.Name, Decision: d.ID, State: "kept", Profile: d.Decision.Profile, Tags: d.Decision.Tags,
			Image: describeSnapshot(d).Image, CreatedAt: d.Created.UTC(), ExpiresAt: d.Expiry().UTC(), DiskKept: true,
		}})
	}
	return all
}

func (sb *Sandbox) describeOwned() client.OwnedSandbox {
	c := sb.State().Container
	d := describe(c)
	owned := client.OwnedSandbox{
		ID: sb.ID, Kind: client.KindSandbox, Principal: c.Owner.Name, Decision: c.ID, State: d.State, EndReason: d.EndReason, Profile: d.Profile, Tags: d.Tags,
		Image: d.Image, CreatedAt: d.CreatedAt, ExpiresAt: d.ExpiresAt, DiskKept: d.DiskKept,
	}
	if sb.Template != nil {
		owned.Kind, owned.Name = client.KindDocker, sb.Name()
	}
	return owned
}

// FindAdminTarget returns the one of [Service.AdminTargets] that has this id, or whose decision has.
func (s *Service) FindAdminTarget(id string) (AdminTarget, error) {
	for _, target := range s.AdminTargets() {
		if target.Description.HasID(id) {
			return target, nil
		}
	}
	return AdminTarget{}, problem.New(http.StatusNotFound, "sandbox_not_found", "no principal has a sandbox or a snapshot with that id")
}

// Delete ends it and removes its files, in an admin's name.
func (t AdminTarget) Delete(ctx context.Context, admin admission.Caller) error {
	sb := t.sandbox
	if sb == nil {
		return t.snapshot.DeleteAsAdmin(ctx, admin)
	}
	// The owner may hold the lifecycle lock for as long as its request waits, so the container ends first.
	c := sb.State().Container
	if err := c.DeleteAsAdmin(ctx, admin); err != nil {
		return err
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	// The owner may have given it a new container meanwhile, or have been about to.
	if now := sb.State().Container; now != c || now.Disk != nil && now.Disk.Ended() == "" {
		if err := now.DeleteAsAdmin(ctx, admin); err != nil {
			return err
		}
	}
	if sb.Template != nil {
		sb.remove()
	}
	return nil
}

// Changes is [Sandbox.Changes] in an admin's name. It does not resume the sandbox.
func (t AdminTarget) Changes(ctx context.Context, admin admission.Caller, each func(runner.Change) error) (truncated bool, err error) {
	disk := t.snapshot
	if disk == nil {
		if disk, err = t.sandbox.State().Container.KeptDisk(); err != nil {
			return false, err
		}
	}
	return disk.ChangesAsAdmin(ctx, admin, each)
}
