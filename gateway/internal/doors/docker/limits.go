package docker

import (
	"cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// The kernel's bounds on a CPU period, and Docker's default, in microseconds.
const (
	shortestPeriod = 1_000
	longestPeriod  = 1_000_000
	defaultPeriod  = 100_000
)

// quantities leaves a 0 to the profile. A negative number means "unlimited", and is kept for policy to deny.
func (t *translation) quantities() error {
	r := t.from
	t.to.Facts.Limits.MemoryBytes, t.to.Facts.Limits.PIDs = ifSet(r.memory), ifSet(r.pids)
	switch {
	case r.memorySwap < 0:
		t.to.Facts.Limits.SwapBytes = new(int64(-1))
	case r.memorySwap == 0:
	case r.memory <= 0 || r.memorySwap < r.memory:
		return problem.Invalid("--memory-swap", "it counts the memory too, so it needs --memory and cannot be below it")
	default:
		t.to.Facts.Limits.SwapBytes = new(r.memorySwap - r.memory)
	}
	// A fraction of a millicore is cut off, so a limit is never raised.
	switch period := cmp.Or(r.cpuPeriod, defaultPeriod); {
	case r.nanoCPUs != 0 && (r.cpuQuota != 0 || r.cpuPeriod != 0):
		return problem.Invalid("--cpus", "give it, or --cpu-quota and --cpu-period, but not both")
	case period < shortestPeriod || period > longestPeriod:
		return problem.Invalid("--cpu-period", "want %d to %d microseconds", shortestPeriod, longestPeriod)
	case r.nanoCPUs != 0:
		t.to.Facts.Limits.Millicores = new(r.nanoCPUs / 1e6)
	case r.cpuQuota != 0:
		t.to.Facts.Limits.Millicores = new(r.cpuQuota * 1000 / period)
	}
	return nil
}

// ulimits holds for the main process and for each exec.
func (t *translation) ulimits() {
	for _, u := range t.from.ulimits {
		switch {
		case u.name == "core" && u.soft == 0 && u.hard == 0: // as in every profile
		case u.name != "cpu" && u.name != "nofile":
			t.unsupported.add("--ulimit other than cpu, nofile and core=0")
		case u.soft != u.hard:
			t.unsupported.add("--ulimit with a soft limit that differs from the hard one")
		case u.name == "cpu":
			t.to.Facts.Limits.CPUTimeMS = new(min(max(u.hard, -1), maxInteger/1000) * 1000)
		default:
			t.to.Facts.Limits.OpenFiles = new(u.hard)
		}
	}
}
