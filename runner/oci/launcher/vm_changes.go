//go:build linux

package launcher

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// The machines that list changes. A gateway has at most one for each principal.
const (
	maxComparisons        = 16
	comparisonMemoryBytes = 64 << 20
)

var fileDigest = regexp.MustCompile(`^([0-9a-f]{64})?$`)

// compareInVM lists the changes on a disk that the host must not mount. A new machine mounts it, and runs nothing from it.
func (l *launcher) compareInVM(ctx context.Context, owner disk.Owner, plan vmPlan, record disk.Record, each func(runner.Change) error) (err error) {
	if l.qemu == nil {
		return fmt.Errorf("%w, and %s", protocol.ErrNoBoot, l.facts.NoVMs)
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	select {
	case l.comparisons <- struct{}{}:
		defer func() { <-l.comparisons }()
	case <-ctx.Done():
		return ctx.Err()
	}
	limits := runner.ContainerLimits{MemoryBytes: comparisonMemoryBytes, Millicores: 1000, DiskBytes: record.SizeBytes}
	// The disk counts as kept, since the machine may replay its journal.
	plan.launch = runner.Launch{Container: runner.Container{Limits: limits}.InVM(plan.boot.vm), Disk: &runner.Disk{}}
	plan.config.Comparison = &vminit.Comparison{Layer: record.Layer, SizeBytes: record.SizeBytes}
	c := l.newContainer(owner, time.Time{})
	defer func() { err = errors.Join(err, l.destroy(c)) }()
	if err := l.startIn(c, plan.launch.Container, func(b *bundle) (*specs.LinuxResources, error) { return l.bootVM(ctx, b, c, plan) }); err != nil {
		return err
	}
	return receiveChanges(ctx, c.machine, each)
}

func receiveChanges(ctx context.Context, m *machine, each func(runner.Change) error) error {
	for {
		switch reply, err := m.receive(ctx); {
		case err != nil:
			return fmt.Errorf("the virtual machine that reads the disk: %w", err)
		case reply.TooDeep:
			return overlay.ErrTooDeep
		case reply.Error != "":
			return fmt.Errorf("the virtual machine that reads the disk said %.200q", reply.Error)
		case reply.Change == nil:
			return nil
		case !possibleChange(reply.Change.Plain()):
			return errors.New("the virtual machine that reads the disk sent an impossible change")
		default:
			if err := each(reply.Change.Plain()); err != nil {
				return err
			}
		}
	}
}

// possibleChange reports whether a walk of a real file system could have found the change.
func possibleChange(c runner.Change) bool {
	if !path.IsAbs(c.Path) || path.Clean(c.Path) != c.Path || strings.Contains(c.Path+c.Link, "\x00") {
		return false
	}
	if c.Kind == runner.ChangeDeleted {
		return c == runner.Change{Path: c.Path, Kind: c.Kind}
	}
	return (c.Kind == runner.ChangeAdded || c.Kind == runner.ChangeChanged) &&
		slices.Contains([]string{runner.TypeFile, runner.TypeFolder, runner.TypeLink, runner.TypeOther}, c.Type) &&
		c.Mode&^0o7777 == 0 && c.SizeBytes >= 0 && fileDigest.MatchString(c.SHA256)
}
