package replica

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// The outcomes of a container that takes its disk with it.
const (
	statusDeleted        = "deleted"
	statusExpired        = "expired"
	statusDeletedByAdmin = "deleted_by_admin"
)

// Disk is what the replicas know of a kept disk. Its keeper publishes it when it gets a container, and
// after a restart. How that container and the disk ended is read from the log, so it is never out of date.
type Disk struct {
	ID      string    `json:"id"`
	Expires time.Time `json:"expires"`
	// Both are nil for the disk of a Docker container.
	Sandbox  *client.Sandbox  `json:"sandbox,omitempty"`
	Snapshot *client.Snapshot `json:"snapshot,omitempty"`
	// Decision admitted the container that it had when it was published, if it had one.
	Decision string `json:"decision,omitempty"`
	// Keeper is the id of the replica that published it.
	Keeper string `json:"keeper"`

	// Outcome is the status of Decision's outcome, if it has one.
	Outcome string `json:"-"`
	// Removed says why the disk is gone, if it is.
	Removed string `json:"-"`
	// Here says that its keeper is this replica, and Down that it has left or was lost. Only [Replica.Disk] sets them.
	Here, Down bool `json:"-"`

	keeper store.Replica
}

// PublishDisk makes this replica known as the keeper of a disk.
func (r *Replica) PublishDisk(principal string, disk Disk) error {
	disk.Keeper = r.id
	description, err := json.Marshal(disk)
	if err != nil {
		return err
	}
	return unavailable(r.member.SetDisk(disk.ID, principal, description, disk.Expires))
}

// Disk returns one of a principal's kept disks, or nil if there is none.
func (r *Replica) Disk(ctx context.Context, principal, id string) (*Disk, error) {
	description, err := r.member.Disk(ctx, principal, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, unavailable(err)
	}
	disk := new(Disk)
	if err := json.Unmarshal(description, disk); err != nil {
		return nil, err
	}
	if err := r.readEnd(ctx, disk); err != nil {
		return nil, unavailable(err)
	}
	if disk.keeper, err = r.member.Replica(ctx, disk.Keeper); errors.Is(err, store.ErrNotFound) {
		err = nil
	}
	disk.Here, disk.Down = disk.Keeper == r.id, disk.keeper.Address == ""
	return disk, unavailable(err)
}

// readEnd sets a disk's Outcome and Removed.
func (r *Replica) readEnd(ctx context.Context, disk *Disk) (err error) {
	log := r.options.Ledger
	if disk.Decision != "" {
		if disk.Outcome, err = log.OutcomeOf(ctx, disk.Decision); err != nil {
			return err
		}
	}
	switch {
	case disk.Outcome == statusDeleted || disk.Outcome == statusDeletedByAdmin || disk.Outcome == statusExpired:
		disk.Removed = disk.Outcome
	case disk.Decision == "" || disk.Outcome != "":
		// The removal of a disk that has no container gets a record of its own.
		removals, err := log.List(ctx, audit.Filter{Kind: audit.KindDisk, Parent: disk.ID, Limit: 1})
		if err != nil {
			return err
		}
		if len(removals.Records) > 0 {
			disk.Removed = removals.Records[0].Leaf.Status
		}
	}
	if disk.Removed == "" && !log.Now().Before(disk.Expires) {
		disk.Removed = statusExpired
	}
	return nil
}

// diskKeeper returns the other replica that keeps a disk, if it is up.
func (r *Replica) diskKeeper(ctx context.Context, principal, id string) (*Peer, error) {
	disk, err := r.Disk(ctx, principal, id)
	if err != nil || disk == nil || disk.Removed != "" || disk.Down || disk.Here {
		return nil, err
	}
	return &Peer{replica: disk.keeper, keepsDisk: true}, nil
}

// DisksElsewhere returns the disks that the other replicas keep for a principal, whether they are up or not.
func (r *Replica) DisksElsewhere(ctx context.Context, principal string) (disks []Disk, err error) {
	descriptions, err := r.member.Disks(ctx, principal)
	if err != nil {
		return nil, unavailable(err)
	}
	var removed []string
	for _, description := range descriptions {
		var disk Disk
		if err := json.Unmarshal(description, &disk); err != nil {
			return nil, err
		}
		if disk.Keeper == r.id || disk.Sandbox == nil && disk.Snapshot == nil {
			continue
		}
		if err := r.readEnd(ctx, &disk); err != nil {
			return nil, unavailable(err)
		}
		if disk.Removed == "" {
			disks = append(disks, disk)
		} else {
			removed = append(removed, disk.ID)
		}
	}
	if len(removed) > 0 {
		_ = r.member.ExpireDisks(removed) // it only spares the next list from looking them up
	}
	return disks, nil
}

// DockerDuty names the duty of serving a principal's Docker calls.
func DockerDuty(principal string) string { return "docker " + principal }

// ClaimDocker asks for the duty of serving a principal's Docker calls, since the disk of one of its containers
// was restored here. If another replica has the duty, this one goes on asking in the background.
func (r *Replica) ClaimDocker(ctx context.Context, principal, diskID string) error {
	duty := DockerDuty(principal)
	disk, err := r.Disk(ctx, principal, diskID)
	if err == nil && disk != nil {
		// Its last keeper served this state folder, so it is dead even if its lease has not run out.
		err = unavailable(r.member.InheritDuty(duty, disk.Keeper))
	}
	if err != nil {
		return err
	}
	holder, err := r.DutyHolder(ctx, duty)
	if holder == nil {
		return err
	}
	if _, waiting := r.awaited.LoadOrStore(duty, true); !waiting {
		r.options.Logger.Warn("another replica serves this principal's Docker calls; its containers here are out of reach until that replica stops",
			"principal", principal, "replica", holder.replica.ID)
		r.workers.Go(func() { r.AwaitDuty(r.ctx, duty) })
	}
	return nil
}
