package docker

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
)

// oomWindow is how long before a container's end an OOM kill counts as its cause. An earlier one killed only a program.
const oomWindow = 3 * time.Second

// oomDelay is how long after a kept container's end an OOM kill may be reported. No removal follows to mark the last event.
const oomDelay = 500 * time.Millisecond

// exitSIGKILL is the exit code of a container whose first process got that signal.
const exitSIGKILL = "137"

// host implements [guest.Host] for one container.
type host struct {
	engine *Engine
	name   string
	// release is set for the container of a kept disk. It frees the disk for its next use.
	release func()
	// inferred is set by OutOfMemory.
	inferred atomic.Bool
}

// Destroy kills the container, and removes it unless it is kept. After a failure it may be tried again.
func (h *host) Destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if h.release == nil {
		return h.engine.remove(ctx, h.name)
	}
	err := h.engine.stop(ctx, h.name)
	if err == nil {
		h.release()
	}
	return err
}

// OutOfMemory reports whether an OOM kill ended the container. The container
// may be gone, so this reads the recent events that the engine keeps.
//
// The engine can lose the event: on a busy host, or when systemd removes the empty cgroup before containerd has read it.
// So a SIGKILL that the engine did not send counts too. Nothing inside a container can send one to its first process.
func (h *host) OutOfMemory() bool {
	ctx, cancel := context.WithTimeout(context.Background(), eventTimeout)
	defer cancel()
	since := "1" // every event that it keeps, whatever its clock says
	if h.release != nil {
		// The container has the events of its earlier runs too.
		if found, err := h.engine.api.ContainerInspect(ctx, h.name); err == nil && found.State != nil {
			since = found.State.StartedAt
		}
	}
	messages, errs := h.engine.api.Events(ctx, events.ListOptions{
		Since:   since,
		Filters: filters.NewArgs(filters.Arg("type", "container"), filters.Arg("container", h.name)),
	})
	var killed, died time.Time
	var sigkill, byEngine bool
	infer := func() bool {
		h.inferred.Store(sigkill && !byEngine)
		return h.inferred.Load()
	}
	var settled <-chan time.Time
	for {
		select {
		case <-settled:
			return infer()
		case m := <-messages:
			switch m.Action {
			case events.ActionOOM:
				killed = time.Unix(0, m.TimeNano)
			case events.ActionDie:
				died, sigkill = time.Unix(0, m.TimeNano), m.Actor.Attributes["exitCode"] == exitSIGKILL
				if h.release != nil {
					settled = time.After(oomDelay)
				}
			case events.ActionKill:
				byEngine = true
			case events.ActionDestroy:
				return infer()
			}
			// The two come in either order.
			if !killed.IsZero() && !died.IsZero() && died.Sub(killed) < oomWindow {
				return true
			}
		case <-errs:
			return false
		}
	}
}

// OutOfMemoryInferred reports whether OutOfMemory was true without an event that says so.
func (h *host) OutOfMemoryInferred() bool { return h.inferred.Load() }

// gvisorHost is a [guest.CPUCounter].
type gvisorHost struct{ *host }

// CPUTime reads the container's cgroup. An old engine answers at most once a second.
func (h gvisorHost) CPUTime(ctx context.Context) (time.Duration, error) {
	response, err := h.engine.api.ContainerStatsOneShot(ctx, h.name)
	var stats container.StatsResponse
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&stats)
	}
	used := time.Duration(stats.CPUStats.CPUUsage.TotalUsage)
	if err == nil && used <= 0 {
		err = errors.New("the engine reports none")
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		h.engine.log.Warn("a container's CPU time could not be read", "container", h.name, "error", err)
	}
	return used, err
}
