package site

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// egressEntry is written as a host alone, or as an object, which is a request rule.
type egressEntry struct {
	datafile.Position
	Host    string   `yaml:"host" parse:"egress" short:"true"`
	Methods []string `yaml:"methods" parse:"method"`
	Paths   []string `yaml:"paths" parse:"path pattern"`
}

// egressSettings is one egress list. Rego sees its hosts under that name, and its rules as request_rules.
type egressSettings []egressEntry

func (entries egressSettings) MarshalJSON() ([]byte, error) {
	hosts, seen := []string{}, map[string]bool{}
	for _, entry := range entries {
		if !seen[entry.Host] {
			hosts, seen[entry.Host] = append(hosts, entry.Host), true
		}
	}
	return json.Marshal(hosts)
}

// requestRules checks the entries that are objects, and groups them by their host.
func (entries egressSettings) requestRules(d *datafile.Decoder) (all []policies.RequestRules) {
	allowsAll := func(rule policies.RequestRule) bool { return rule.Methods == nil && rule.Paths == nil }
	places := map[string]int{}
	for _, entry := range entries {
		if entry.Position == (datafile.Position{}) {
			continue // it is a host alone
		}
		rule := policies.RequestRule{Methods: entry.Methods, Paths: entry.Paths}
		place, seen := places[entry.Host]
		switch {
		case entry.Host == "":
			d.Fail(entry.At(), `the entry has no "host"; write one like {host: pkg.example.org:443, methods: [GET]}`)
		case rule.Methods != nil && len(rule.Methods) == 0 || rule.Paths != nil && len(rule.Paths) == 0:
			d.Fail(entry.At(), "an empty list of methods or paths matches nothing; fill it, or leave it out to match all")
		case !seen:
			places[entry.Host] = len(all)
			all = append(all, policies.RequestRules{Host: entry.Host, Allow: []policies.RequestRule{rule}})
		case allowsAll(rule) || allowsAll(all[place].Allow[0]):
			d.Fail(entry.At(), "one entry for %s has no methods and no paths, so the others would have no effect; remove it, or them", entry.Host)
		default:
			all[place].Allow = append(all[place].Allow, rule)
		}
	}
	return all
}

func parseSecretName(text string) (any, error) {
	if !policies.ValidSecretName(text) {
		return nil, fmt.Errorf("%.80q is not a secret's name; write it as under secrets in config.yaml, in lower case and with no wildcard", text)
	}
	return text, nil
}

var methodName = regexp.MustCompile(`^[A-Za-z][A-Za-z_-]{0,31}$`)

func parseMethod(text string) (any, error) {
	if !methodName.MatchString(text) {
		return nil, fmt.Errorf("%.64q is not one HTTP method; write one like GET, or leave methods out to match all", text)
	}
	return strings.ToUpper(text), nil
}

const maxPathPattern = 1024

var (
	// respelled matches an escape, and a character that a canonical path has only as one.
	respelled  = regexp.MustCompile(`%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~!$&'()*+,;=:@/-]`)
	unreserved = regexp.MustCompile(`^[A-Za-z0-9._~-]$`)
)

// parsePathPattern spells a pattern as the canonical paths that it is to match.
func parsePathPattern(text string) (any, error) {
	refuse := func(why string) (any, error) { return nil, fmt.Errorf("%.80q is not a path pattern: %s", text, why) }
	_, badEscape := url.PathUnescape(text)
	switch {
	case len(text) > maxPathPattern:
		return refuse(fmt.Sprintf("it is longer than %d bytes", maxPathPattern))
	case !strings.HasPrefix(text, "/"):
		return refuse("begin it with a slash, as in /team/app.git/**")
	case strings.ContainsAny(text, `?#[]{}\`):
		return refuse(`it has no query, and its only wildcards are * and **; escape any of ? # [ ] { } \ that is in the path itself`)
	case badEscape != nil:
		return refuse("write a percent sign as %25")
	}
	pattern := respelled.ReplaceAllStringFunc(text, func(part string) string {
		plain, _ := url.PathUnescape(part) // it was checked
		if unreserved.MatchString(plain) {
			return plain
		}
		return strings.ReplaceAll(fmt.Sprintf("%%% X", plain), " ", "%")
	})
	segments := strings.Split(pattern, "/")
	switch {
	case strings.Contains(pattern, "//") || slices.Contains(segments, ".") || slices.Contains(segments, ".."):
		return refuse(`no canonical path has a doubled slash, "." or ".."`)
	case slices.ContainsFunc(segments, func(segment string) bool { return segment != "**" && strings.Contains(segment, "**") }):
		return refuse("** must be a whole segment, as in /team/**")
	}
	return pattern, nil
}
