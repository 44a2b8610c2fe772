package policies_test

import (
	"fmt"
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"64m": 64 * mib, "64MB": 64 * mib, "64 MiB": 64 * mib, " 64Mi ": 64 * mib, "64\u00a0mb": 64 * mib, "0": 0, "512": 512, "512B": 512,
		"1.5g": 1536 * mib, ".5k": 512, "010k": 10240, "1T": 1 << 40, "0.0001k": 1, "1.1g": 1181116007, "9223372036854775806": 1<<63 - 2,
	} {
		if got, err := policies.ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "m", "-1", "1,5g", "1.2.3m", "1e3", "0x10", "NaN", "Inf", ".", "+1", "64 mbit", "64ib", "64bb", "8388608t", "9223372036854775808"} {
		_, err := policies.ParseSize(text)
		policytest.WantError(t, err, fmt.Sprintf("%q is not a size", text))
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]int64{
		"2s": 2000, "2 S": 2000, "500ms": 500, "1.5s": 1500, "1h30m": 5400000, "1h 30m": 5400000, "10 min": 600000, "90d": 7776000000, "0": 0, "1us": 1,
		"2 h 30 min": 9000000, "1.5d": 129600000,
	} {
		if got, err := policies.ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "8", "s", "-1s", "1,5s", "soon", "9999999999h", "999999999999999d", "999999d", "1h2d", "1 5s", "NaNs", "Infd", "1.2.3s"} {
		_, err := policies.ParseDuration(text)
		policytest.WantError(t, err, fmt.Sprintf("%q is not a duration", text))
	}
}

func FuzzUnits(f *testing.F) {
	for _, seed := range []string{"64 MiB", "1.5g", "1h30m", "90d", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for unit, parse := range map[string]func(string) (int64, error){"b": policies.ParseSize, "ms": policies.ParseDuration} {
			if value, err := parse(text); err == nil {
				if again, err := parse(fmt.Sprint(value, unit)); value < 0 || again != value || err != nil {
					t.Errorf("%q is %d%s, which reads as %d, %v", text, value, unit, again, err)
				}
			}
		}
	})
}
