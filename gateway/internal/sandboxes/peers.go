package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
)

// announceInterval is the time between two attempts to publish restored disks.
const announceInterval = time.Second

// Peers knows the sandboxes and kept disks of all replicas. See [replica.Replica].
type Peers interface {
	AddSandbox(principal string, sandbox client.Sandbox) error
	// Sandbox returns nil if there is none, and an outcome if it has ended.
	Sandbox(ctx context.Context, principal, id string) (sandbox *client.Sandbox, outcome string, err error)
	SandboxesElsewhere(ctx context.Context, principal string) ([]client.Sandbox, error)

	PublishDisk(principal string, disk replica.Disk) error
	Disk(ctx context.Context, principal, id string) (*replica.Disk, error)
	DisksElsewhere(ctx context.Context, principal string) ([]replica.Disk, error)
	ClaimDocker(ctx context.Context, principal, diskID string) error
}

// publish tells the other replicas of the latest container of a sandbox with no main program.
func (s *Service) publish(c *admission.Container) error {
	if s.Peers == nil {
		return nil
	}
	sandbox := describe(c)
	if c.Disk == nil {
		return s.Peers.AddSandbox(c.Owner.Name, sandbox)
	}
	disk := replica.Disk{ID: c.ID, Expires: publishedExpiry(c.Disk), Sandbox: &sandbox}
	if sandbox.State != stateSuspended {
		disk.Decision = c.Decision.ID
	}
	return s.Peers.PublishDisk(c.Owner.Name, disk)
}

// publishWithMain publishes the disk of a new sandbox with a main program, for [Peers.ClaimDocker]. It deletes the sandbox if it cannot.
func (s *Service) publishWithMain(c *admission.Container) error {
	if s.Peers == nil || c.Disk == nil {
		return nil
	}
	if err := s.Peers.PublishDisk(c.Owner.Name, replica.Disk{ID: c.ID, Expires: publishedExpiry(c.Disk)}); err != nil {
		c.Delete()
		return problem.From(err).Under(c.Decision)
	}
	return nil
}

func (s *Service) publishSnapshot(d *admission.Disk) error {
	if s.Peers == nil {
		return nil
	}
	return s.Peers.PublishDisk(d.Owner.Name, replica.Disk{ID: d.ID, Expires: publishedExpiry(d), Snapshot: new(describeSnapshot(d))})
}

// announce publishes the restored disks under this replica's new id. After a failure it goes on trying in the background.
func (s *Service) announce(restored []*admission.Container) error {
	if s.Peers == nil {
		return nil
	}
	err := s.publishRestored(restored)
	if err == nil {
		return nil
	}
	go func() {
		for {
			select {
			case <-s.Running.Done():
				return
			case <-time.After(announceInterval):
			}
			if s.publishRestored(restored) == nil {
				return
			}
		}
	}()
	return fmt.Errorf("the other replicas have not been told of them yet: %w", err)
}

func (s *Service) publishRestored(restored []*admission.Container) (err error) {
	for _, snapshot := range s.Gate.AllSnapshots() {
		err = errors.Join(err, s.publishSnapshot(snapshot))
	}
	for _, c := range restored {
		if err == nil && c.Disk.Ended() == "" {
			err = s.republish(c)
		}
	}
	return err
}

func (s *Service) republish(c *admission.Container) error {
	owner := c.Owner.Name
	if sb := s.tenant(owner).byID(c.ID); sb != nil {
		sb.lifecycle.Lock()
		defer sb.lifecycle.Unlock()
		return s.publish(sb.State().Container)
	}
	if kept, err := settingsOf(c.Disk); err != nil || kept.Config == nil {
		return nil //nolint:nilerr // Restore has reported it, or it was removed since
	}
	if err := s.Peers.ClaimDocker(s.Running, owner, c.ID); err != nil {
		return err
	}
	return s.Peers.PublishDisk(owner, replica.Disk{ID: c.ID, Expires: publishedExpiry(c.Disk)})
}

// elsewhere describes a sandbox that this replica does not have.
func (s *Service) elsewhere(ctx context.Context, owner, id string) (client.Sandbox, error) {
	if s.Peers == nil {
		return client.Sandbox{}, admission.NotFound()
	}
	sandbox, outcome, err := s.Peers.Sandbox(ctx, owner, id)
	switch {
	case err != nil:
		return client.Sandbox{}, err
	case sandbox == nil:
		return s.keptElsewhere(ctx, owner, id)
	case outcome != "":
		sandbox.State, sandbox.EndReason = stateEnded, endReasonOf(outcome)
	}
	return *sandbox, nil
}

// keptElsewhere is [Service.elsewhere] for a sandbox with a kept disk.
func (s *Service) keptElsewhere(ctx context.Context, owner, id string) (client.Sandbox, error) {
	switch disk, err := s.Peers.Disk(ctx, owner, id); {
	case err != nil:
		return client.Sandbox{}, err
	case disk == nil || disk.Sandbox == nil:
		return client.Sandbox{}, admission.NotFound()
	case disk.Removed == "" && disk.Down:
		return client.Sandbox{}, errKeeperDown("sandbox")
	default:
		return describeKept(*disk), nil
	}
}

func describeKept(disk replica.Disk) client.Sandbox {
	sandbox := *disk.Sandbox
	if disk.Removed != "" {
		sandbox.State, sandbox.EndReason = stateEnded, disk.Removed
	} else if disk.Outcome != "" {
		sandbox.State, sandbox.EndReason = stateSuspended, endReasonOf(disk.Outcome)
	}
	return sandbox
}

func endReasonOf(outcome string) string {
	if outcome == audit.StatusUnknown {
		return string(admission.EndLost)
	}
	return outcome
}

func (s *Service) disksElsewhere(ctx context.Context, owner string) ([]replica.Disk, error) {
	if s.Peers == nil {
		return nil, nil
	}
	return s.Peers.DisksElsewhere(ctx, owner)
}

// sandboxesElsewhere describes owner's running and suspended sandboxes on the other replicas.
func (s *Service) sandboxesElsewhere(ctx context.Context, owner string) ([]client.Sandbox, error) {
	if s.Peers == nil {
		return nil, nil
	}
	list, err := s.Peers.SandboxesElsewhere(ctx, owner)
	if err != nil {
		return nil, err
	}
	disks, err := s.Peers.DisksElsewhere(ctx, owner)
	for _, disk := range disks {
		if disk.Sandbox != nil {
			list = append(list, describeKept(disk))
		}
	}
	return list, err
}

// findSnapshot returns one of owner's snapshots on this replica, or says why it cannot be used here.
func (s *Service) findSnapshot(ctx context.Context, owner, id string) (*admission.Disk, error) {
	snapshot, notFound := s.Gate.FindSnapshot(owner, id)
	if notFound == nil || s.Peers == nil {
		return snapshot, notFound
	}
	switch disk, err := s.Peers.Disk(ctx, owner, id); {
	case err != nil:
		return nil, err
	case disk != nil && disk.Snapshot != nil && disk.Removed == "" && !disk.Here:
		return nil, errKeeperDown("snapshot") // or the call would have been forwarded
	}
	return nil, notFound
}

func errKeeperDown(what string) error {
	return problem.New(http.StatusServiceUnavailable, "replica_unreachable",
		"the replica that keeps this %s is down; the files are not lost, and can be used when it is back", what).Retry(5)
}

// unusable says why a sandbox that this replica does not have cannot be used here.
func unusable(sandbox client.Sandbox) error {
	if sandbox.State == stateEnded {
		return admission.EndReason(sandbox.EndReason).Problem()
	}
	return problem.New(http.StatusMisdirectedRequest, "wrong_replica", "another replica runs this sandbox, and a batch of calls is not passed on; send each call by itself")
}
