package site

import (
	"cmp"
	"errors"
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

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// maxQuantity keeps every quantity exact, in Rego's arithmetic and in any reader of JSON.
const maxQuantity = 1 << 50

// settingParsers has the parsers that the tags of [settingsDocument] name. Quantities come out in bytes, milliseconds,
// units or millicores, and their minimums match the rules about limits. Strings come out in the one spelling that the rules compare.
func settingParsers(rules knownRules) map[string]datafile.Parser {
	return map[string]datafile.Parser{
		"size":          quantity(policies.ParseSize, 1),
		"size or 0":     quantity(policies.ParseSize, 0),
		"memory":        quantity(policies.ParseSize, 6<<20),
		"tmpfs":         quantity(policies.ParseSize, 4<<10),
		"disk":          parseDisk,
		"log budget":    quantity(policies.ParseSize, 1<<10),
		"duration":      quantity(policies.ParseDuration, 1),
		"duration or 0": quantity(policies.ParseDuration, 0),
		"count":         quantity(parseCount, 1),
		"count or 0":    quantity(parseCount, 0),
		"open files":    quantity(parseCount, 8),
		"cpus":          quantity(parseCPUs, 10),
		"period":        parsePeriod,
		"rate":          parseRate,
		"text":          datafile.AnyText,
		"name":          datafile.ParseName,
		"time":          datafile.ParseTime,
		"door":          datafile.ParseDoor,
		"rule":          rules.parseID,
		"label":         parseLabel,
		"program":       parseProgram,
		"module":        parseModule,
		"host path":     parseHostPath,
		"image":         parseImageScope,
		"egress":        parseEgress,
		"method":        parseMethod,
		"path pattern":  parsePathPattern,
		"secret":        parseSecretName,
		"address range": parseAddressRange,
		"tier":          datafile.OneOf("container", "gvisor", "microvm"),
		"mode":          datafile.OneOf("enforce", "warn", "off"),
		"uploads":       datafile.OneOf(policies.UploadsFull, policies.UploadsDigest),
		"unenforced":    datafile.OneOf("cgroup_namespace", "disk", "hardware_virtualization", "network", "pids", "tmpfs_options", "user_namespace"),
	}
}

func quantity(parse func(string) (int64, error), minimum int64) datafile.Parser {
	return func(text string) (any, error) {
		value, err := parse(text)
		switch {
		case err != nil:
		case value < minimum:
			err = fmt.Errorf("%q is too small for this setting; is its unit missing?", text)
		case value > maxQuantity:
			err = fmt.Errorf("%q is too large for this setting", text)
		}
		return value, err
	}
}

// parseDisk reads the size of a disk, or 0 for none.
func parseDisk(text string) (any, error) {
	if size, err := policies.ParseSize(text); err == nil && size == 0 {
		return size, nil
	}
	return quantity(policies.ParseSize, 16<<20)(text)
}

// parsePeriod reads the length of a budget's period.
func parsePeriod(text string) (any, error) {
	named := map[string]string{"minute": "1m", "hour": "1h", "day": "1d", "week": "7d"}
	ms, err := policies.ParseDuration(cmp.Or(named[strings.ToLower(text)], text))
	if err != nil || ms == 0 || ms%1000 != 0 || ms > (366*24*time.Hour).Milliseconds() {
		return nil, fmt.Errorf(`%.64q is not a period; write minute, hour, day, week, or whole seconds up to a year, such as "12h" or "30d"`, text)
	}
	return ms, nil
}

// buildCommand is written as "npm run build", or as a list of those words.
type buildCommand []string

func (c *buildCommand) UnmarshalYAML(node *yaml.Node) error {
	*c = strings.Fields(node.Value)
	for _, word := range node.Content {
		*c = append(*c, strings.TrimSpace(word.Value))
	}
	isNull := func(word *yaml.Node) bool { return word.ShortTag() == "!!null" }
	if node.Kind == yaml.MappingNode || len(*c) == 0 || slices.Contains(*c, "") || slices.ContainsFunc(node.Content, isNull) {
		return errors.New("expected one value here, or a list of words")
	}
	return nil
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

// parseRate reads requests a second.
func parseRate(text string) (any, error) {
	rate, err := strconv.ParseFloat(strings.TrimSuffix(text, "/s"), 64)
	if err != nil || !(rate > 0) || math.IsInf(rate, 0) {
		return nil, fmt.Errorf("%q is not a rate; write requests a second, above 0, such as 100 or 0.5", text)
	}
	return rate, nil
}

func parseProgram(text string) (any, error) {
	if strings.Contains(text, "/") {
		return nil, fmt.Errorf("%q would never match; programs go by their base name, such as %q", text, path.Base(text))
	}
	return datafile.ParseName(text)
}

func parseModule(text string) (any, error) {
	if !regexp.MustCompile(`^[\pL_][\pL\pN_]*(\.[\pL_][\pL\pN_]*)*$`).MatchString(text) {
		return nil, fmt.Errorf("%q would never match; write a module's name as Python imports it, such as socket or urllib.request, which covers all below it", text)
	}
	return text, nil
}

func parseLabel(text string) (any, error) {
	key, value, found := strings.Cut(text, "=")
	if !found || key == "" {
		return nil, fmt.Errorf("%q is not a label; write one like team=research", text)
	}
	return strings.TrimSpace(key) + "=" + strings.TrimSpace(value), nil
}

func parseHostPath(text string) (any, error) {
	if !path.IsAbs(text) || strings.Contains(text, "*") {
		return nil, fmt.Errorf("%q is not an exact, absolute path; write one like /srv/data", text)
	}
	return path.Clean(text), nil
}

func parseImageScope(text string) (any, error) {
	repository, digest, pinned := strings.Cut(text, "@")
	if strings.HasPrefix(text, "sha256:") {
		repository, digest, pinned = "", text, true
	}
	tagged := strings.Contains(path.Base(repository), ":")
	if tagged || pinned && !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(digest) {
		return nil, fmt.Errorf("%q is not a repository or a whole digest; a tag cannot be used, since it can move", text)
	}
	return datafile.ParseName(text)
}

// parseEgress reads "host:port" or "*.domain:port". The port is 443 unless it is given.
func parseEgress(text string) (any, error) {
	host, port, err := net.SplitHostPort(strings.ToLower(text))
	if err != nil {
		host = strings.ToLower(text)
	}
	host = strings.TrimSuffix(host, ".")
	number, portErr := strconv.ParseUint(cmp.Or(port, "443"), 10, 16)
	address, addressErr := netip.ParseAddr(host)
	if addressErr == nil {
		host = address.Unmap().String()
	}
	named := regexp.MustCompile(`^(\*\.)?([a-z0-9_-]+\.)*[a-z][a-z0-9-]*$`).MatchString(host)
	if portErr != nil || number == 0 || !named && addressErr != nil {
		return nil, fmt.Errorf("%q is not a host and port; write one like pkg.example.org:443 or *.example.org:443", text)
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func parseAddressRange(text string) (any, error) {
	if address, err := netip.ParseAddr(text); err == nil && address.Zone() == "" {
		return netip.PrefixFrom(address, address.BitLen()).String(), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not an address or a range; write one like 10.1.0.0/16", text)
	}
	return prefix.Masked().String(), nil
}
