package docker

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

const (
	maxFilterBytes = 8 << 10
	// summaryBytes is about the size of a container in a list, its command and labels aside.
	summaryBytes = 1 << 10
)

// filters holds the values given for each of a list's filters.
type filters map[string][]string

// filters reads both of Docker's forms. A filter that is not known is refused:
// to ignore it would list, and so have removed, more than was meant.
func (k *call) filters(known ...string) (filters, error) {
	given, f := []byte(k.QueryParam("filters")), filters{}
	var sets map[string]map[string]bool
	switch {
	case len(given) == 0 || isEmpty(given):
	case len(given) > maxFilterBytes:
		return nil, problem.Invalid("--filter", "longer than %d bytes", maxFilterBytes)
	case json.Unmarshal(given, &sets) == nil:
		for name, set := range sets {
			for value := range set {
				f[name] = append(f[name], value)
			}
		}
	case json.Unmarshal(given, &f) != nil:
		return nil, problem.Invalid("--filter", "want a JSON object of arrays of strings")
	}
	for name := range f {
		if !slices.Contains(known, name) {
			return nil, problem.Invalid("--filter", "%q is not supported; use %s", problem.Shorten(name), strings.Join(known, ", "))
		}
	}
	return f, nil
}

// any reports whether a filter is absent, or one of its values matches.
func (f filters) any(name string, matches func(string) bool) bool {
	return len(f[name]) == 0 || slices.ContainsFunc(f[name], matches)
}

// labels reports whether every label asked for is there.
func (f filters) labels(labels map[string]string) bool {
	return !slices.ContainsFunc(f["label"], func(wanted string) bool {
		name, value, hasValue := strings.Cut(wanted, "=")
		actual, present := labels[name]
		return !present || (hasValue && actual != value)
	})
}

func (f filters) container(c *sandboxes.Sandbox, s sandboxes.State, names []*regexp.Regexp) bool {
	named := func(pattern *regexp.Regexp) bool {
		return pattern.MatchString(c.Name()) || pattern.MatchString("/"+c.Name())
	}
	image := s.Container.Decision.Image
	return f.labels(settingsOf(c).labels) &&
		(len(names) == 0 || slices.ContainsFunc(names, named)) &&
		f.any("id", func(id string) bool { return strings.HasPrefix(c.ID, id) }) &&
		f.any("status", func(status string) bool { return status == s.Status }) &&
		f.any("exited", func(code string) bool { return s.Status == sandboxes.StatusExited && code == strconv.Itoa(s.Exit.Code) }) &&
		f.any("ancestor", func(name string) bool {
			return slices.Contains([]string{settingsOf(c).image, image.Config, s.Container.Decision.PinnedImage()}, name) || (tagOf(name) != "" && tagOf(name) == tagOf(settingsOf(c).image))
		})
}

// compileNames measures each pattern first: a short pattern with repeat counts can compile to a huge program.
func compileNames(patterns []string) ([]*regexp.Regexp, error) {
	names, total := make([]*regexp.Regexp, len(patterns)), 0
	for i, pattern := range patterns {
		parsed, err := syntax.Parse(pattern, syntax.Perl)
		if err == nil {
			if total += expandedSize(parsed); total > maxFilterBytes {
				return nil, problem.Invalid("--filter", "the name patterns repeat too much; use smaller counts")
			}
			names[i], err = regexp.Compile(pattern)
		}
		if err != nil {
			return nil, problem.Invalid("--filter", "%q is not a regular expression", problem.Shorten(pattern))
		}
	}
	return names, nil
}

func expandedSize(pattern *syntax.Regexp) int {
	size := 1 + len(pattern.Rune)
	for _, part := range pattern.Sub {
		size += expandedSize(part)
	}
	return size * max(pattern.Min, pattern.Max, 1)
}

func (d *door) listContainers(k *call) error {
	f, err := k.filters("ancestor", "exited", "id", "label", "name", "status")
	if err != nil {
		return err
	}
	names, err := admission.Compute(k.ctx, func() ([]*regexp.Regexp, error) { return compileNames(f["name"]) })
	if err != nil {
		return err
	}
	limit, err := k.number("limit", 0)
	if err != nil {
		return err
	}
	all, size := k.flag("all") || limit > 0 || len(f["status"]) > 0, 0
	var found []*sandboxes.Sandbox
	for _, c := range slices.Backward(k.tenant.Sandboxes()) {
		if s := c.State(); (all || s.Status == sandboxes.StatusRunning) && f.container(c, s, names) && (limit <= 0 || len(found) < limit) {
			found, size = append(found, c), size+summaryBytes+c.RequestBytes
		}
	}
	// The encoder's buffer doubles as it grows.
	if err := k.share.ReserveResponse(k.ctx, 2*int64(size)); err != nil {
		return err
	}
	list := make([]object, len(found))
	for i, c := range found {
		list[i] = summarize(c, c.State(), d.Service.Now())
	}
	return rest.Reply(k, http.StatusOK, list)
}

func summarize(c *sandboxes.Sandbox, s sandboxes.State, now time.Time) object {
	status, spec := "Created", s.Container.Spec
	switch s.Status {
	case sandboxes.StatusRunning:
		status = "Up " + units.HumanDuration(now.Sub(s.Started))
	case sandboxes.StatusExited:
		status = fmt.Sprintf("Exited (%d) %s ago", s.Exit.Code, units.HumanDuration(now.Sub(s.Finished)))
	}
	return object{
		"Id": c.ID, "Names": []string{"/" + c.Name()}, "Image": settingsOf(c).image, "ImageID": s.Container.Decision.Image.Config,
		"Command": strings.Join(spec.Program.Args, " "), "Created": c.Created.Unix(), "State": s.Status, "Status": status,
		"Labels": settingsOf(c).labels, "Ports": listPorts(settingsOf(c).publishedIn(s)), "Mounts": describeMounts(spec.Container),
		"HostConfig":      object{"NetworkMode": spec.Container.Network},
		"NetworkSettings": object{"Networks": object{spec.Container.Network: object{}}},
	}
}
