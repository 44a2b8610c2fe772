package runner_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestPastDeadline(t *testing.T) {
	now := time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("east", 3600))
	for stored, want := range map[string]bool{runner.FormatDeadline(now): false, runner.FormatDeadline(now.Add(-1)): true, "": true, "soon": true} {
		if got := runner.PastDeadline(stored, now); got != want {
			t.Errorf("%q: got %v, want %v", stored, got, want)
		}
	}
}

func TestRemoveEachGoesOnAfterAFailure(t *testing.T) {
	failures := map[string]error{"stuck": errors.New("stuck"), "busy": errors.New("busy")}
	removed, err := runner.RemoveEach([]string{"a", "stuck", "", "busy", "b"}, func(name string) (string, error) { return name, failures[name] })
	if !slices.Equal(removed, []string{"a", "b"}) || !errors.Is(err, failures["stuck"]) || !errors.Is(err, failures["busy"]) {
		t.Errorf("got %q, %v", removed, err)
	}
}
