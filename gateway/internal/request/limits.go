package request

import (
	"cmp"
	"math"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxQuantity keeps every number exact in any JSON reader, and every sum of them in range.
const maxQuantity = 1 << 50

func parseLimits(limits *policies.RequestLimits, given client.Limits) error {
	limits.PIDs, limits.OpenFiles = given.PIDs, given.OpenFiles
	if given.CPUs != nil {
		if math.Abs(*given.CPUs) > 1e6 {
			return problem.Invalid("/limits/cpus", "out of range")
		}
		limits.Millicores = new(int64(math.Round(*given.CPUs * 1000)))
	}
	return cmp.Or(
		setQuantity(&limits.MemoryBytes, "/limits/memory", string(given.Memory), policies.ParseSize),
		setQuantity(&limits.SwapBytes, "/limits/swap", string(given.Swap), policies.ParseSize),
		setQuantity(&limits.DiskBytes, "/limits/disk", string(given.Disk), policies.ParseSize),
		setQuantity(&limits.CPUTimeMS, "/limits/cpu_time", given.CPUTime, policies.ParseDuration),
		setQuantity(&limits.TimeoutMS, "/limits/timeout", given.Timeout, policies.ParseDuration),
		checkRange("/limits/pids", given.PIDs), checkRange("/limits/open_files", given.OpenFiles),
	)
}

// SetTTL sets a sandbox's lifetime, or leaves it to the profile if text is empty.
func (r *Parsed) SetTTL(text string) error {
	return setQuantity(&r.Facts.Limits.TTLMS, "/ttl", text, policies.ParseDuration)
}

// setQuantity parses a size or a duration into a limit. Empty text leaves the limit unset.
func setQuantity(limit **int64, field, text string, parse func(string) (int64, error)) error {
	if text == "" {
		return nil
	}
	value, err := quantity(field, text, parse)
	*limit = &value
	return err
}

func quantity(field, text string, parse func(string) (int64, error)) (int64, error) {
	if err := checkText(field, text, 64); err != nil {
		return 0, err
	}
	// Docker's spelling of "no limit" is well formed. It is for policy to deny, with a fix.
	if text == "-1" {
		return -1, nil
	}
	value, err := parse(text)
	if err != nil {
		return 0, problem.Invalid(field, "%v", err)
	}
	return value, checkRange(field, &value)
}

func checkRange(field string, value *int64) error {
	if value != nil && (*value > maxQuantity || *value < -maxQuantity) {
		return problem.Invalid(field, "out of range")
	}
	return nil
}

// ParseWait reads how long a call may wait. Empty text is 0.
func ParseWait(field, text string) (time.Duration, error) {
	ms, err := policies.ParseDuration(cmp.Or(text, "0"))
	if err != nil {
		return 0, problem.Invalid(field, "%v", err)
	}
	return time.Duration(ms) * time.Millisecond, nil
}
