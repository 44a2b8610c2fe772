package docker

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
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

func (d *Door) listEndpoints() []endpoint {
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
		{post, "/containers/{id}/attach", d.attach},
		{post, "/containers/{id}/start", d.start},
		{post, "/containers/{id}/wait", d.wait},
		{post, "/containers/{id}/resize", resizeContainer},
		{post, "/containers/{id}/kill", kill},
		{post, "/containers/{id}/stop", stop},
		{post, "/containers/{id}/restart", d.restart},
		{get, "/containers/{id}/logs", d.logs},
		{http.MethodDelete, "/containers/{id}", removeContainer},
		{head, "/containers/{id}/archive", d.statArchive},
		{get, "/containers/{id}/archive", d.getArchive},
		{put, "/containers/{id}/archive", d.putArchive},
		{post, "/containers/{id}/exec", d.createExec},
		{post, "/exec/{id}/start", d.startExec},
		{post, "/exec/{id}/resize", resizeExec},
		{get, "/exec/{id}/json", inspectExec},
	}
}

func (e endpoint) aboutContainer() bool { return strings.HasPrefix(e.pattern, "/containers/{id}") }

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
func (d *Door) find(r *http.Request) (e endpoint, name string, err error) {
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
		"Sallyport does not serve %s. It serves run, create, start, attach, exec, cp, logs, wait, stop, kill, restart, rm, ps, inspect, images and pull", subject)
}

// unservedFamily names a known part of the API that the door leaves out, or returns "".
func unservedFamily(path string) string {
	known := strings.Fields(`auth build changes checkpoints commit configs distribution events export get grpc history load
		networks nodes pause plugins prune push rename search secrets services session stats swarm system tag tasks top unpause update volumes`)
	parts := strings.Split(strings.TrimPrefix(path, "/"), "/")
	for _, part := range []string{parts[0], parts[len(parts)-1]} {
		if slices.Contains(known, part) {
			return part
		}
	}
	return ""
}

// readBody takes the whole of a small body. One that may never end is left alone:
// dockerode announces chunks that way before it takes a connection over.
func readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength == 0 || r.ContentLength < 0 && strings.HasSuffix(r.URL.Path, "/attach") {
		return nil, nil
	}
	body, err := rest.ReadBody(r, request.MaxBodyBytes)
	switch {
	case hasCode(err, "request_too_large"):
		return nil, problem.New(http.StatusRequestEntityTooLarge, "request_too_large", `the request is larger than 1 MiB; send large data with "docker cp" or on stdin`)
	case err != nil:
		return nil, err
	case len(body) > 0 && strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "application/x-www-form-urlencoded"):
		return nil, problem.New(http.StatusBadRequest, "form_body", "parameters go in the query, not in a form; send JSON as application/json")
	}
	return body, nil
}

// flag reads a boolean of the query as Docker does.
func (k *call) flag(name string) bool {
	return !slices.Contains([]string{"", "0", "no", "false", "none"}, strings.ToLower(strings.TrimSpace(k.QueryParam(name))))
}

// number reads a whole number of the query.
func (k *call) number(name string, otherwise int) (int, error) {
	text := k.QueryParam(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, problem.Invalid(name, "want a whole number")
	}
	return int(n), nil
}
