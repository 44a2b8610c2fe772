package policies

import (
	"regexp"
	"slices"
	"strings"
)

// HTTP is one request that a program sends through the egress proxy. It has no header's value, no query value and no body.
type HTTP struct {
	// Scheme is "https" or "http".
	Scheme string `json:"scheme"`
	// Method is as the program wrote it.
	Method string `json:"method"`
	// Path is canonical, and is what the host gets: it begins with "/", has no dot segment and no doubled slash,
	// and has escapes in upper case, but none for letters, digits and "-._~". "%2F" is not "/".
	Path string `json:"path"`
	// Query and Headers hold sorted names. Those of headers are in lower case.
	Query   []string `json:"query"`
	Headers []string `json:"headers"`
	// SizeBytes is the size of the body. If Streamed, that is not known in advance, and SizeBytes is its upper bound.
	SizeBytes int64 `json:"size_bytes"`
	Streamed  bool  `json:"streamed"`
	// WebSocket says that the request asks for a WebSocket. It is then Streamed.
	WebSocket bool `json:"websocket"`
	// Secrets names the secrets whose values the proxy will put in.
	Secrets []string `json:"secrets"`
	// Misplaced names the secrets whose placeholders are where the proxy will not put a value.
	Misplaced []string `json:"misplaced"`
	// OwnCredentials names the headers, in lower case, that carry a credential other than a placeholder, and such query parameters as "?name".
	OwnCredentials []string `json:"own_credentials"`
}

// filled returns a copy with no nil list.
func (h HTTP) filled() *HTTP {
	fill(&h.Query, &h.Headers, &h.Secrets, &h.Misplaced, &h.OwnCredentials)
	return &h
}

// NamedSecret is a secret that a run or a create names.
type NamedSecret struct {
	Name string `json:"name"`
	// Declared says that the gateway's configuration has it.
	Declared bool `json:"declared"`
	// Egress holds the host:port pairs that naming it added to the program's.
	Egress []string `json:"egress,omitempty"`
}

// HostSecret is a secret that is for the host of a connection, whether or not the container has it.
type HostSecret struct {
	Name string `json:"name"`
	// OwnCredentials says that the secret lets a program send credentials of its own.
	OwnCredentials bool `json:"own_credentials"`
}

var secretName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,63}$`)

// ValidSecretName reports whether a secret may have a name.
func ValidSecretName(name string) bool { return secretName.MatchString(name) }

// RequestRules are what one list in the data says about the requests to a host. One of Allow must match each.
type RequestRules struct {
	// Host is a "host:port" or "*.domain:port" pattern.
	Host  string        `json:"host"`
	Allow []RequestRule `json:"allow"`
}

// RequestRule matches requests. A list that is left out matches all.
type RequestRule struct {
	Methods []string `json:"methods,omitempty"`
	Paths   []string `json:"paths,omitempty"`
}

// Opens reports whether the principal has request rules for a host:port pair, so that the gateway must open its TLS.
func (a *Allowance) Opens(destination string) bool {
	return slices.ContainsFunc(a.RequestRules, func(rules RequestRules) bool {
		suffix, wildcard := strings.CutPrefix(rules.Host, "*")
		return rules.Host == destination || wildcard && strings.HasSuffix(destination, suffix)
	})
}
