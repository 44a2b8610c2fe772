package policies

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	// maxQuantity keeps every quantity exact, in Rego's arithmetic and in any reader of JSON.
	maxQuantity = 1 << 50
	// endlessYear is where an expiry stops being one, and near where Rego's clock ends.
	endlessYear = 2200
)

func quantity(parse func(string) (int64, error), floor int64) reader {
	return scalar(func(text string) (int64, error) {
		value, err := parse(text)
		switch {
		case err != nil:
		case value < floor:
			err = fmt.Errorf("%q is too small for this setting; is its unit missing?", text)
		case value > maxQuantity:
			err = fmt.Errorf("%q is too large for this setting", text)
		}
		return value, err
	})
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a count; write a whole number in digits alone, such as 1024", text)
	}
	return count, nil
}

func parseCPUs(text string) (int64, error) {
	if !regexp.MustCompile(`^\d{0,12}(\.\d{0,32})?$`).MatchString(text) {
		return 0, fmt.Errorf("%q is not a number of CPUs; write one like 0.5 or 2", text)
	}
	cpus, err := resource.ParseQuantity(text)
	return cpus.MilliValue(), err
}

func parseRate(text string) (float64, error) {
	rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64)
	if err != nil || !(rate > 0) || math.IsInf(rate, 0) {
		return 0, fmt.Errorf("%q is not a rate; write requests a second, above 0, such as 100 or 0.5", text)
	}
	return rate, nil
}

func parseFlag(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
}

func plainText(text string) (string, error) { return text, nil }

func plainName(text string) (string, error) {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r == '*' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return "", fmt.Errorf("%q is not a name; write one exact name, with no space or wildcard", text)
	}
	return text, nil
}

func programName(text string) (string, error) {
	if strings.Contains(text, "/") {
		return "", fmt.Errorf("%q would never match; programs go by their base name, such as %q", text, path.Base(text))
	}
	return plainName(text)
}

func label(text string) (string, error) {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return "", fmt.Errorf("%q is not a label; write one like team=research", text)
	}
	return strings.TrimSpace(key) + "=" + strings.TrimSpace(value), nil
}

func hostPath(text string) (string, error) {
	if !path.IsAbs(text) || strings.Contains(text, "*") {
		return "", fmt.Errorf("%q is not an exact, absolute path; write one like /srv/data", text)
	}
	return path.Clean(text), nil
}

func imageScope(text string) (string, error) {
	repository, digest, pinned := strings.Cut(text, "@")
	if strings.HasPrefix(text, "sha256:") {
		repository, digest, pinned = "", text, true
	}
	tagged := strings.Contains(path.Base(repository), ":")
	if tagged || pinned && !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(digest) {
		return "", fmt.Errorf("%q is not a repository or a whole digest; a tag cannot be used, since it can move", text)
	}
	return plainName(text)
}

// egressPattern reads "host:port" or "*.domain:port". The port is 443 unless it is given.
func egressPattern(text string) (string, error) {
	host, port, err := net.SplitHostPort(strings.ToLower(text))
	if err != nil {
		host = strings.ToLower(text)
	}
	host = strings.TrimSuffix(host, ".")
	number, portErr := strconv.ParseUint(cmp.Or(port, "443"), 10, 16)
	_, addressErr := netip.ParseAddr(host)
	named := regexp.MustCompile(`^(\*\.)?([a-z0-9_-]+\.)*[a-z][a-z0-9-]*$`).MatchString(host)
	if portErr != nil || number == 0 || !named && addressErr != nil {
		return "", fmt.Errorf("%q is not a host and port; write one like pkg.example.org:443 or *.example.org:443", text)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func addressRange(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return netip.PrefixFrom(address, address.BitLen()).String(), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an address or a range; write one like 10.1.0.0/16", text)
	}
	return prefix.Masked().String(), nil
}

// moment reads a time. One with no zone is in UTC, and a date alone is the start of that day.
func moment(text string) (string, error) {
	normal := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		at, err := time.Parse(layout, normal)
		if err != nil {
			continue
		}
		if at.Year() >= endlessYear || at.Year() < 1970 {
			return "", fmt.Errorf("%q is too far off to be a real date; no exception may be endless, so choose the day of its next review", text)
		}
		return at.UTC().Format(time.RFC3339Nano), nil
	}
	return "", fmt.Errorf("%q is not a time; write one like 2027-03-31 or 2027-03-31T17:00:00Z", text)
}
