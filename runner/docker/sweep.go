package docker

import (
	"context"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sallyport-dev/sallyport/runner"
)

// Sweep removes this gateway's containers whose deadline is before now, whichever
// of its processes made them, and returns their names.
func (e *Engine) Sweep(ctx context.Context, now time.Time) (removed []string, err error) {
	return e.removeWhere(ctx, func(labels map[string]string) bool { return runner.PastDeadline(labels[labelDeadline], now) })
}

// RemoveOthers removes the containers of this gateway's other instances, and
// returns their names. The caller must know that those instances have ended.
func (e *Engine) RemoveOthers(ctx context.Context) ([]string, error) {
	other := func(labels map[string]string) bool { return labels[labelInstance] != e.owner.instance }
	removed, err := e.removeWhere(ctx, other)
	if err == nil {
		_, err = e.removeVolumes(ctx, other)
	}
	return removed, err
}

func (e *Engine) removeWhere(ctx context.Context, due func(labels map[string]string) bool) (removed []string, err error) {
	all, err := e.api.ContainerList(ctx, container.ListOptions{All: true, Filters: e.owner.filter()})
	if err != nil {
		return nil, e.wrapError("listing containers", err)
	}
	return runner.RemoveEach(all, func(c container.Summary) (string, error) {
		if len(c.Names) == 0 || !strings.HasPrefix(c.Names[0], "/"+namePrefix) || !due(c.Labels) {
			return "", nil
		}
		return c.Names[0][1:], e.remove(ctx, c.ID)
	})
}
