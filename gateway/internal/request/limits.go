package request

import (
	"math"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxQuantity keeps every number exact in any JSON reader, and every sum of them in range.
const maxQuantity = 1 << 50

func parseLimits(r *Parsed, body client.Request) error {
	given, limits := body.Limits, &r.Facts.Limits
	for _, q := range []struct {
		field, text string
		parse       func(string) (int64, error)
		into        **int64
	}{
		{"/limits/memory", string(given.Memory), policies.ParseSize, &limits.MemoryBytes},
		{"/limits/swap", string(given.Swap), policies.ParseSize, &limits.SwapBytes},
		{"/limits/cpu_time", given.CPUTime, policies.ParseDuration, &limits.CPUTimeMS},
		{"/limits/timeout", given.Timeout, policies.ParseDuration, &limits.TimeoutMS},
	} {
		if q.text == "" {
			continue
		}
		value, err := quantity(q.field, q.text, q.parse)
		if err != nil {
			return err
		}
		*q.into = &value
	}
	if given.CPUs != nil {
		if math.Abs(*given.CPUs) > 1e6 {
			return problem.Invalid("/limits/cpus", "out of range")
		}
		limits.Millicores = new(int64(math.Round(*given.CPUs * 1000)))
	}
	limits.PIDs, limits.OpenFiles = given.PIDs, given.OpenFiles
	if err := checkRange("/limits/pids", given.PIDs); err != nil {
		return err
	}
	return checkRange("/limits/open_files", given.OpenFiles)
}

// SetTTL sets a sandbox's lifetime, or leaves it to the profile if text is empty.
func (r *Parsed) SetTTL(text string) error {
	if text == "" {
		return nil
	}
	ttl, err := quantity("/ttl", text, policies.ParseDuration)
	r.Facts.Limits.TTLMS = &ttl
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
