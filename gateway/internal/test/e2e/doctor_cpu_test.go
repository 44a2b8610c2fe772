package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// scriptedClock runs the probe's check on a clock that ticks every 10 µs for a turn, and then jumps by a pause. Both are in µs.
const scriptedClock = `
import itertools, probe
steps = itertools.cycle([10] * (%d // 10) + [%d])
probe.time.monotonic = (n / 1e6 for n in itertools.accumulate(steps)).__next__
print("fails" if probe.cpu_share() else "passes")
`

func TestDoctorSeesACPUShareHoweverItsPausesAreSpread(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("../../admin/doctor/probe.py")
	gt.Must(t, err)
	g := gt.Start(t, gt.Options{})
	for _, c := range []struct {
		name        string
		turn, pause int
		want        string
	}{
		{"throttled on an idle host", 50_000, 50_000, "passes\n"},
		{"taking turns on a busy host", 1500, 1500, "passes\n"},
		{"taking short turns", 300, 300, "passes\n"},
		{"not limited, with slow timer interrupts", 4000, 300, "fails\n"},
		{"not limited, with one long pause", 500_000, 100_000, "fails\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			request := patient(python(fmt.Sprintf(scriptedClock, c.turn, c.pause)))
			request.Files = []client.File{{Path: "probe.py", Content: string(source)}}
			wantExit(t, mustRun(t, g.Agent, request), 0, c.want)
		})
	}
}
