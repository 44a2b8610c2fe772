package docker

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// The versions of the Engine API that the door names. A client may use a later
// one too, since a field that the door does not know refuses the request.
const (
	apiVersion   = "1.47"
	oldestMinor  = 24
	oldestAPI    = "1.24"
	maxNameBytes = 1024
)

// endpoint is one call of the Engine API. In its pattern {id} stands for one
// part of the path, and {name} for one or more.
type endpoint struct {
	method, pattern string
	handle          func(*call) error
}

func (d *door) listEndpoints() []endpoint {
	const get, head, post, put = http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut
	return []endpoint{
		{get, "/_ping", ping},
		{head, "/_ping", ping},
		{get, "/version", d.version},
		{get, "/info", d.info},
		{get, "/images/json", d.listImages},
		{get, "/images/{name}/json", d.inspectImage},
		{post, "/images/create", d.pull},
		{get, "/containers/json", d.listContainers},
		{post, "/containers/create", d.create},
		{get, "/containers/{id}/json", inspectContainer},
		{post, "/containers/{id}/attach", attach},
		{post, "/containers/{id}/start", start},
		{post, "/containers/{id}/wait", wait},
		{post, "/containers/{id}/resize", resizeContainer},
		{post, "/containers/{id}/kill", kill},
		{post, "/containers/{id}/stop", stop},
		{post, "/containers/{id}/restart", restart},
		{get, "/containers/{id}/logs", logs},
		{post, "/containers/{id}/rename", rename},
		{get, "/containers/{id}/top", top},
		{get, "/containers/{id}/stats", d.stats},
		{get, "/containers/{id}/changes", changes},
		{post, "/containers/{id}/forward", forward},
		{http.MethodDelete, "/containers/{id}", remove},
		{head, "/containers/{id}/archive", getArchive},
		{get, "/containers/{id}/archive", getArchive},
		{put, "/containers/{id}/archive", putArchive},
		{post, "/containers/{id}/exec", createExec},
		{post, "/exec/{id}/start", startExec},
		{post, "/exec/{id}/resize", resizeExec},
		{get, "/exec/{id}/json", inspectExec},
	}
}

func (e endpoint) match(path string) (name string, ok bool) {
	before, remainder, hasName := strings.Cut(e.pattern, "{")
	if !hasName {
		return "", path == e.pattern
	}
	kind, after, _ := strings.Cut(remainder, "}")
	name, begins := strings.CutPrefix(path, before)
	name, ends := strings.CutSuffix(name, after)
	return name, begins && ends && name != "" && len(name) <= maxNameBytes && (kind == "name" || !strings.Contains(name, "/"))
}

var versioned = regexp.MustCompile(`^/v1\.([0-9]{1,3})(/.*)$`)

// find reads a path once, and only in its plain spelling.
func (d *door) find(r *http.Request) (e endpoint, name string, err error) {
	remainder := strings.TrimPrefix(r.URL.Path, prefix)
	unserved := endpoint{method: "ANY", pattern: "/(unknown)"}
	if remainder != path.Clean(remainder) || strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
		return unserved, "", problem.New(http.StatusBadRequest, "invalid_path", `the path has an empty part, "." or "..", or an escaped slash; write it plainly`)
	}
	if parts := versioned.FindStringSubmatch(remainder); parts != nil {
		if minor, _ := strconv.Atoi(parts[1]); minor < oldestMinor {
			return unserved, "", problem.New(http.StatusBadRequest, "api_too_old", "client version 1.%d is too old. Minimum supported API version is %s; upgrade the client", minor, oldestAPI)
		}
		remainder = parts[2]
	}
	for _, e := range d.endpoints {
		if name, ok := e.match(remainder); ok && e.method == r.Method {
			return e, name, nil
		}
	}
	subject := "this call"
	if family := unservedFamily(remainder); family != "" {
		subject, unserved.pattern = strconv.Quote(family), "/("+family+")"
	}
	return unserved, "", problem.New(http.StatusForbidden, "endpoint_not_served",
		"Sallyport does not serve %s. It serves run, create, start, attach, exec, cp, logs, wait, stop, kill, restart, rm, rename, ps, inspect, top, stats, diff, port, images and pull", subject)
}

// unservedFamily names a known part of the API that the door leaves out, or returns "".
func unservedFamily(path string) string {
	known := strings.Fields(`auth build checkpoints commit configs distribution events export get grpc history load
		networks nodes pause plugins prune push search secrets services session swarm system tag tasks unpause update volumes`)
	parts := strings.Split(strings.TrimPrefix(path, "/"), "/")
	for _, part := range []string{parts[0], parts[len(parts)-1]} {
		if slices.Contains(known, part) {
			return part
		}
	}
	return ""
}
