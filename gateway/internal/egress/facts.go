package egress

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxNames is how many different query names, and how many header names, a request may have.
const maxNames = 256

// describe works out what policy is to know of the request.
// A plain one to a host with no secret and no request rule is only a connection, unless it has a placeholder.
func (x *exchange) describe() (err error) {
	r := x.request
	if x.ruled = x.to.opened; !x.ruled {
		if x.ruled, err = x.gate.MustOpen(x.ctx, x.to.String()); err != nil {
			return err
		}
	}
	if strings.Contains(r.URL.RawQuery, " ") {
		// HTTP/2 can carry one. In HTTP/1 it would end the target, and what follows could be read as another.
		return problem.New(http.StatusBadRequest, "egress_malformed", "the query of a request to %s has a space; write it as %%20", x.to)
	}
	x.facts = policies.HTTP{
		Scheme: x.to.scheme(), Method: r.Method, Query: queryNames(r.URL.RawQuery),
		SizeBytes: r.ContentLength, Streamed: r.ContentLength < 0, WebSocket: asksForWebSocket(r),
	}
	for name := range r.Header {
		x.facts.Headers = append(x.facts.Headers, strings.ToLower(name))
	}
	x.facts.Headers = sortedSet(x.facts.Headers)
	x.findCredentials()
	if x.described = x.ruled || len(x.facts.Misplaced) > 0; !x.described {
		return nil
	}
	if x.facts.Path, err = CanonicalPath(cmp.Or(r.URL.Opaque, r.URL.RawPath, r.URL.EscapedPath()), r.Method); err != nil {
		return problem.New(http.StatusBadRequest, "egress_path", "the path of a request to %s cannot be made canonical: %v", x.to, err)
	}
	if len(x.facts.Query) > maxNames || len(x.facts.Headers) > maxNames {
		return problem.New(http.StatusBadRequest, "egress_malformed", "a request may have at most %d query names and as many header names", maxNames)
	}
	return nil
}

// queryNames splits at semicolons too, as some servers do.
func queryNames(query string) (names []string) {
	for pair := range strings.FieldsFuncSeq(query, func(c rune) bool { return c == '&' || c == ';' }) {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, strings.ToValidUTF8(unescape(strings.ReplaceAll(name, "+", " ")), "\uFFFD"))
	}
	return sortedSet(names)
}

// refuseDisguise refuses a request that would do something other than its method and path say, or would have the host repeat it.
// That holds wherever there is a secret or a request rule, so that a site's own rules need not think of it.
func (x *exchange) refuseDisguise() error {
	facts, to := x.facts, x.to
	if !x.ruled {
		return nil
	}
	if method := strings.ToUpper(facts.Method); method == http.MethodConnect || method == http.MethodTrace || method == "TRACK" {
		return problem.New(http.StatusForbidden, "egress_method", "the gateway does not send %s to %s, which has a secret or a request rule", method, to)
	}
	overrides := []string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-original-url", "x-original-uri", "x-rewrite-url"}
	for _, name := range facts.Headers {
		if slices.Contains(overrides, plainName(name)) {
			return errOverride("header", name)
		}
	}
	for _, name := range facts.Query {
		// PHP drops the spaces before a name, ends it at a NUL, and reads a dot in it as an underscore.
		read, _, _ := strings.Cut(strings.TrimLeft(name, " "), "\x00")
		if plain := plainName(strings.ReplaceAll(read, ".", "_")); plain == "-method" || plain == "$httpmethod" || slices.Contains(overrides, plain) {
			return errOverride("query parameter", name)
		}
	}
	return nil
}

func errOverride(kind, name string) error {
	return problem.New(http.StatusForbidden, "egress_override", "the %s %s could replace the method or the path that policy sees; send the real ones", kind, name)
}
