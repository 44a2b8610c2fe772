package admission

import (
	"context"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// What an admin may do to anyone's sandbox or snapshot is here. None of it runs anything or gives a way in, so policy is not asked.

// recordAdmin commits that an admin is about to act on what a decision made.
func (g *Gate) recordAdmin(ctx context.Context, admin Caller, action, decisionID string) (audit.Leaf, error) {
	if admin.Role != auth.RoleAdmin {
		return audit.Leaf{}, problem.New(http.StatusForbidden, "role_forbidden", "only an admin may reach another principal's sandbox")
	}
	leaf := audit.Leaf{Kind: audit.KindSandbox, ID: ledger.NewID(), Principal: admin.Name, Door: admin.Door, Action: action, Parent: decisionID}
	_, err := g.append(ctx, ledger.Entry{Leaf: leaf, UseReserve: action == audit.ActionDelete}, nil)
	return leaf, err
}

// DeleteAsAdmin is [Container.Delete], once it is recorded in an admin's name.
func (c *Container) DeleteAsAdmin(ctx context.Context, admin Caller) error {
	_, err := c.gate.recordAdmin(ctx, admin, audit.ActionDelete, c.ID)
	if err == nil {
		c.delete(EndDeletedByAdmin)
	}
	return err
}

// DeleteAsAdmin is [Disk.Delete], once it is recorded in an admin's name.
func (d *Disk) DeleteAsAdmin(ctx context.Context, admin Caller) error {
	_, err := d.gate.recordAdmin(ctx, admin, audit.ActionDelete, d.ID)
	if err == nil {
		d.delete(EndDeletedByAdmin)
	}
	return err
}

// KeptDisk returns the container's disk, or says why it has none that can be read.
func (c *Container) KeptDisk() (*Disk, error) { return c.Disk, c.requireDisk() }

// ChangesAsAdmin passes to each how the disk differs from its image, and records the list in an admin's name.
// It starts no container. It reports whether the list was cut short.
func (d *Disk) ChangesAsAdmin(ctx context.Context, admin Caller, each func(runner.Change) error) (truncated bool, err error) {
	leaf, err := d.gate.recordAdmin(ctx, admin, audit.ActionChanges, d.ID)
	if err != nil {
		return false, err
	}
	ctx, cancel := cancelWith(ctx, d.gate.stopping)
	defer cancel()
	return d.recordChangesUnder(ctx, leaf, each)
}
