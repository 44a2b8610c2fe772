package docker_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestOnlyThisGatewaysContainersAreRemoved(t *testing.T) {
	r, neighbour := newRig(t, docker.Options{}), newRig(t, docker.Options{})
	earlier := newRig(t, docker.Options{Gateway: r.gateway})
	start := func(on *rig, decision string, life time.Duration) {
		launch := enginetest.Launch(t, plain)
		launch.Decision, launch.Deadline = decision, time.Now().Add(life)
		enginetest.StartOn(t, on, launch)
	}
	start(r, "overdue", time.Hour)
	start(r, "current", 3*time.Hour)
	start(earlier, "earlier", 3*time.Hour)
	start(neighbour, "neighbour", time.Hour)
	// Someone's own container, from an image that was committed from one of ours.
	copied := must(r.api.ContainerCreate(t.Context(), &container.Config{Image: enginetest.Image(t).Config, Cmd: []string{"true"},
		Labels: map[string]string{"dev.sallyport.gateway": r.gateway, "dev.sallyport.decision": "copied"}}, nil, nil, nil, ""))
	defer func() { _ = r.api.ContainerRemove(context.Background(), copied.ID, container.RemoveOptions{}) }()

	want := func(removed []string, count int, left ...string) {
		t.Helper()
		var got []string
		for _, c := range append(r.containers(), neighbour.containers()...) {
			got = append(got, c.Labels["dev.sallyport.decision"])
		}
		if slices.Sort(got); len(removed) != count || !slices.Equal(got, left) {
			t.Errorf("removed %q and left %q, want %d removed and %q", removed, got, count, left)
		}
	}
	want(must(r.Sweep(t.Context(), time.Now())), 0, "copied", "current", "earlier", "neighbour", "overdue")
	want(must(earlier.Sweep(t.Context(), time.Now().Add(2*time.Hour))), 1, "copied", "current", "earlier", "neighbour")
	want(must(r.RemoveOthers(t.Context())), 1, "copied", "current", "neighbour")
}
