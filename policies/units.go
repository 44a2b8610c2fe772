package policies

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// maxDuration is longer than any setting needs, and short enough for a [time.Duration].
const maxDuration = 250 * 365 * 24 * time.Hour

// The libraries also take signs, exponents and decimal units, which these patterns keep out.
var (
	sizePattern     = regexp.MustCompile(`^(\d{1,32}(?:\.\d{0,32})?|\.\d{1,32})\pZ*(?:([KMGT])I?)?B?$`)
	durationPattern = regexp.MustCompile(`^(?:0|([\d.]+) *d|(?:[\d.]+ *(?:ns|us|ms|s|m|min|h) *)+)$`)
)

// ParseSize reads a size such as "64m", "64MB" or "64 MiB", and returns bytes, rounded up.
// Every unit is binary, as it is for Docker, and a bare number is bytes.
func ParseSize(text string) (int64, error) {
	if match := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text))); match != nil {
		number, unit := match[1], match[2]
		if unit != "" {
			unit += "i"
		}
		// Unlike Docker's parser, this one is exact. It turns an overflow into MaxInt64.
		if size, err := resource.ParseQuantity(number + unit); err == nil && size.CmpInt64(math.MaxInt64) < 0 {
			return size.Value(), nil
		}
	}
	return 0, fmt.Errorf(`%.64q is not a size; write one like "64MiB" or "2g", below 8 EiB`, text)
}

// ParseDuration reads a duration such as "500ms", "2s", "10 min", "1h30m" or
// "90d", and returns milliseconds, rounded up. Only 0 needs no unit.
func ParseDuration(text string) (int64, error) {
	if match := durationPattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		goSyntax, factor := strings.NewReplacer(" ", "", "min", "m").Replace(match[0]), time.Duration(1)
		if days := match[1]; days != "" {
			goSyntax, factor = days+"h", 24
		}
		if d, err := time.ParseDuration(goSyntax); err == nil && d <= maxDuration/factor {
			return (d*factor + time.Millisecond - 1).Milliseconds(), nil
		}
	}
	return 0, fmt.Errorf(`%.64q is not a duration; write one like "500ms", "8s", "1h30m" or "90d", up to 250 years`, text)
}
