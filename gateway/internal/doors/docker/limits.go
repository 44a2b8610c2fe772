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
	o := t.order
	t.limits.MemoryBytes, t.limits.PIDs = ifSet(o.memory), ifSet(o.pids)
	switch {
	case o.memorySwap < 0:
		t.limits.SwapBytes = new(int64(-1))
	case o.memorySwap == 0:
	case o.memory <= 0 || o.memorySwap < o.memory:
		return problem.Invalid("--memory-swap", "it counts the memory too, so it needs --memory and cannot be below it")
	default:
		t.limits.SwapBytes = new(o.memorySwap - o.memory)
	}
	// A fraction of a millicore is cut off, so a limit is never raised.
	switch period := cmp.Or(o.cpuPeriod, defaultPeriod); {
	case o.nanoCPUs != 0 && (o.cpuQuota != 0 || o.cpuPeriod != 0):
		return problem.Invalid("--cpus", "give it, or --cpu-quota and --cpu-period, but not both")
	case period < shortestPeriod || period > longestPeriod:
		return problem.Invalid("--cpu-period", "want %d to %d microseconds", shortestPeriod, longestPeriod)
	case o.nanoCPUs != 0:
		t.limits.Millicores = new(o.nanoCPUs / 1e6)
	case o.cpuQuota != 0:
		t.limits.Millicores = new(o.cpuQuota * 1000 / period)
	}
	return nil
}

// ulimits holds for the main process and for each exec.
func (t *translation) ulimits() error {
	for _, u := range t.order.ulimits {
		switch {
		case u.name == "core" && u.soft == 0 && u.hard == 0: // as in every profile
		case u.name != "cpu" && u.name != "nofile":
			t.unsupported.add("--ulimit other than cpu, nofile and core=0")
		case u.soft != u.hard:
			t.unsupported.add("--ulimit with a soft limit that differs from the hard one")
		case u.name == "cpu":
			t.limits.CPUTimeMS = new(min(max(u.hard, -1), maxInteger/1000) * 1000)
		default:
			t.limits.OpenFiles = new(u.hard)
		}
	}
	return nil
}
