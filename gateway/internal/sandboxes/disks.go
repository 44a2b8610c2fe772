package sandboxes

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

// Changes passes to each what was added, changed and deleted on the sandbox's disk. It reports whether
// the list was cut short, as it is when each returns [runner.ErrChangesCut].
func (sb *Sandbox) Changes(ctx context.Context, who admission.Caller, each func(runner.Change) error) (truncated bool, err error) {
	err = sb.withFiles(ctx, who, func(s *Service, in *admission.Container) error {
		req, err := admission.NewChanges(in)
		if err != nil {
			return err
		}
		grant, err := s.Gate.Require(ctx, who, req)
		if err == nil {
			truncated, err = grant.Changes(ctx, each)
		}
		return err
	})
	return truncated, err
}

// Snapshot copies the disk of one of the caller's sandboxes.
func (s *Service) Snapshot(ctx context.Context, who admission.Caller, id string, body client.SnapshotRequest) (client.Response, error) {
	allowance, err := s.Gate.Allowance(ctx, who.Principal)
	if err != nil {
		return client.Response{}, err
	}
	asked := request.New()
	asked.Facts.Limits.TTLMS = &allowance.Ceilings.TTLMS
	if err := asked.SetTTL(body.TTL); err != nil {
		return client.Response{}, err
	}
	sb, in, err := s.open(ctx, who, id)
	if err != nil {
		return client.Response{}, err
	}
	req, err := admission.NewSnapshot(in, *asked.Facts.Limits.TTLMS)
	if err != nil {
		return client.Response{}, err
	}
	grant, err := s.Gate.Require(ctx, who, req)
	if err != nil {
		return client.Response{}, err
	}
	disk, err := grant.Snapshot(ctx)
	if err != nil {
		return client.Response{}, err
	}
	if err := s.publishSnapshot(disk); err != nil {
		disk.Delete()
		return client.Response{}, problem.From(err).Under(grant.Decision())
	}
	return client.Response{Decision: wire.Decision(grant.Decision()), Snapshot: new(describeSnapshot(disk)), Resumed: sb.notice(true)}, nil
}

// Snapshots lists an owner's snapshots on all replicas, oldest first.
func (s *Service) Snapshots(ctx context.Context, owner string) (client.SnapshotList, error) {
	list := client.SnapshotList{Snapshots: []client.Snapshot{}}
	for _, disk := range s.Gate.Snapshots(owner) {
		if s.Now().Before(disk.Expiry()) { // its removal comes a little later
			list.Snapshots = append(list.Snapshots, describeSnapshot(disk))
		}
	}
	others, err := s.disksElsewhere(ctx, owner)
	if err != nil {
		return client.SnapshotList{}, err
	}
	for _, disk := range others {
		if disk.Snapshot != nil {
			list.Snapshots = append(list.Snapshots, *disk.Snapshot)
		}
	}
	list.Snapshots = sortedOnce(list.Snapshots, func(s client.Snapshot) string { return s.ID })
	return list, nil
}

// DeleteSnapshot removes one of an owner's snapshots.
func (s *Service) DeleteSnapshot(owner, id string) error {
	disk, err := s.findSnapshot(s.Running, owner, id)
	if err == nil {
		disk.Delete()
	}
	return err
}

func describeSnapshot(d *admission.Disk) client.Snapshot {
	return client.Snapshot{
		ID: d.ID, Sandbox: d.Snapshot.Sandbox, Image: wire.Image(d.Decision.Image), SizeBytes: d.Snapshot.SizeBytes,
		CreatedAt: d.Created.UTC(), ExpiresAt: d.Expiry().UTC(),
	}
}
