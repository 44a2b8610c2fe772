package site

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/datafile"
)

// maxQuantity keeps every quantity exact, in Rego's arithmetic and in any reader of JSON.
const maxQuantity = 1 << 50

// The quantities in a data file, in bytes, milliseconds, units or millicores. Their minimums match the rules about limits.
type (
	anySize          int64
	positiveSize     int64
	memorySize       int64
	tmpfsSize        int64
	logBudgetSize    int64
	anyDuration      int64
	positiveDuration int64
	anyCount         int64
	positiveCount    int64
	fileCount        int64
	cpuCount         int64
)

func (v *anySize) UnmarshalYAML(n *yaml.Node) error { return quantity(n, v, policies.ParseSize, 0) }
func (v *positiveSize) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseSize, 1)
}
func (v *memorySize) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseSize, 6<<20)
}
func (v *tmpfsSize) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseSize, 4<<10)
}
func (v *logBudgetSize) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseSize, 1<<10)
}
func (v *anyDuration) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseDuration, 0)
}
func (v *positiveDuration) UnmarshalYAML(n *yaml.Node) error {
	return quantity(n, v, policies.ParseDuration, 1)
}
func (v *anyCount) UnmarshalYAML(n *yaml.Node) error      { return quantity(n, v, parseCount, 0) }
func (v *positiveCount) UnmarshalYAML(n *yaml.Node) error { return quantity(n, v, parseCount, 1) }
func (v *fileCount) UnmarshalYAML(n *yaml.Node) error     { return quantity(n, v, parseCount, 8) }
func (v *cpuCount) UnmarshalYAML(n *yaml.Node) error      { return quantity(n, v, parseCPUs, 10) }

func quantity[T ~int64](node *yaml.Node, into *T, parse func(string) (int64, error), minimum int64) error {
	return datafile.Scalar(node, into, func(text string) (T, error) {
		value, err := parse(text)
		switch {
		case err != nil:
		case value < minimum:
			err = fmt.Errorf("%q is too small for this setting; is its unit missing?", text)
		case value > maxQuantity:
			err = fmt.Errorf("%q is too large for this setting", text)
		}
		return T(value), err
	})
}

// The strings in a data file, each checked and in the one spelling that the rules compare.
type (
	plainText      string
	exactName      string
	timestamp      string
	programName    string
	hostPath       string
	imageScope     string
	egressPattern  string
	addressRange   string
	tierName       string
	ruleMode       string
	uploadsMode    string
	unenforcedName string
)

func (v *plainText) UnmarshalYAML(n *yaml.Node) error      { return checked(n, v, keepText) }
func (v *exactName) UnmarshalYAML(n *yaml.Node) error      { return checked(n, v, datafile.ParseName) }
func (v *timestamp) UnmarshalYAML(n *yaml.Node) error      { return checked(n, v, datafile.ParseTime) }
func (v *programName) UnmarshalYAML(n *yaml.Node) error    { return checked(n, v, parseProgram) }
func (v *hostPath) UnmarshalYAML(n *yaml.Node) error       { return checked(n, v, parseHostPath) }
func (v *imageScope) UnmarshalYAML(n *yaml.Node) error     { return checked(n, v, parseImageScope) }
func (v *egressPattern) UnmarshalYAML(n *yaml.Node) error  { return checked(n, v, parseEgress) }
func (v *addressRange) UnmarshalYAML(n *yaml.Node) error   { return checked(n, v, parseAddressRange) }
func (v *tierName) UnmarshalYAML(n *yaml.Node) error       { return checked(n, v, parseTier) }
func (v *ruleMode) UnmarshalYAML(n *yaml.Node) error       { return checked(n, v, parseMode) }
func (v *uploadsMode) UnmarshalYAML(n *yaml.Node) error    { return checked(n, v, parseUploads) }
func (v *unenforcedName) UnmarshalYAML(n *yaml.Node) error { return checked(n, v, parseUnenforced) }

func checked[T ~string](node *yaml.Node, into *T, parse func(string) (string, error)) error {
	return datafile.Scalar(node, into, func(text string) (T, error) {
		value, err := parse(text)
		return T(value), err
	})
}

var (
	parseTier       = datafile.OneOf("container", "gvisor", "microvm")
	parseMode       = datafile.OneOf("enforce", "warn", "off")
	parseUploads    = datafile.OneOf(policies.UploadsFull, policies.UploadsDigest)
	parseUnenforced = datafile.OneOf("cgroup_namespace", "network", "pids", "tmpfs_options")
)

func keepText(text string) (string, error) { return text, nil }

// buildCommand is written as "npm run build", or as a list of those words.
type buildCommand []string

func (v *buildCommand) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.SequenceNode || len(node.Content) == 0 {
		return datafile.Scalar(node, v, func(text string) (buildCommand, error) { return strings.Fields(text), nil })
	}
	*v = make(buildCommand, len(node.Content))
	for i, word := range node.Content {
		if err := checked(word, &(*v)[i], keepText); err != nil {
			return err
		}
	}
	return nil
}

// requestRate is in requests a second.
type requestRate float64

func (v *requestRate) UnmarshalYAML(n *yaml.Node) error { return datafile.Scalar(n, v, parseRate) }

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

func parseRate(text string) (requestRate, error) {
	rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64)
	if err != nil || !(rate > 0) || math.IsInf(rate, 0) {
		return 0, fmt.Errorf("%q is not a rate; write requests a second, above 0, such as 100 or 0.5", text)
	}
	return requestRate(rate), nil
}

func parseProgram(text string) (string, error) {
	if strings.Contains(text, "/") {
		return "", fmt.Errorf("%q would never match; programs go by their base name, such as %q", text, path.Base(text))
	}
	return datafile.ParseName(text)
}

func parseLabel(text string) (string, error) {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return "", fmt.Errorf("%q is not a label; write one like team=research", text)
	}
	return strings.TrimSpace(key) + "=" + strings.TrimSpace(value), nil
}

func parseHostPath(text string) (string, error) {
	if !path.IsAbs(text) || strings.Contains(text, "*") {
		return "", fmt.Errorf("%q is not an exact, absolute path; write one like /srv/data", text)
	}
	return path.Clean(text), nil
}

func parseImageScope(text string) (string, error) {
	repository, digest, pinned := strings.Cut(text, "@")
	if strings.HasPrefix(text, "sha256:") {
		repository, digest, pinned = "", text, true
	}
	tagged := strings.Contains(path.Base(repository), ":")
	if tagged || pinned && !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(digest) {
		return "", fmt.Errorf("%q is not a repository or a whole digest; a tag cannot be used, since it can move", text)
	}
	return datafile.ParseName(text)
}

// parseEgress reads "host:port" or "*.domain:port". The port is 443 unless it is given.
func parseEgress(text string) (string, error) {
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

func parseAddressRange(text string) (string, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return netip.PrefixFrom(address, address.BitLen()).String(), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return "", fmt.Errorf("%q is not an address or a range; write one like 10.1.0.0/16", text)
	}
	return prefix.Masked().String(), nil
}
