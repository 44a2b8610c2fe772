package config

import (
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sallyport-dev/sallyport/policies"
)

// Secret is a credential that the egress proxy adds to requests. Its value is only ever in File.
type Secret struct {
	File string `yaml:"file"`
	// Env names the variable that holds the placeholder.
	Env string `yaml:"env"`
	// Hosts are host:port pairs, and Headers are the names of the request headers that may get the value.
	Hosts   []string `yaml:"hosts"`
	Headers []string `yaml:"headers"`
	// OwnCredentials lets a program send credentials of its own to Hosts.
	OwnCredentials bool `yaml:"own_credentials"`
	// Prefix begins the placeholder, for a client that checks the shape of its key.
	Prefix string `yaml:"prefix"`
}

var (
	variableName      = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	placeholderPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,32}$`)
	// reservedVariable matches the variables that the gateway sets, and those that change what a command runs.
	reservedVariable = regexp.MustCompile(`(?i)^(PATH|HOME|LANG|TERM|HOSTNAME|ENV|BASH_ENV|IFS|LD_.*|PYTHON.*|(HTTPS?|NO|ALL)_PROXY|NODE_OPTIONS|JAVA_TOOL_OPTIONS|` +
		`.*_THREADS|GOMAXPROCS|SSL_CERT_(FILE|DIR)|.*_CA_BUNDLE|.*_CAINFO|.*_CAFILE|.*_CA_CERTS|(PIP|DENO)_CERT|` +
		`NIX_SSL_CERT_FILE|GRPC_DEFAULT_SSL_ROOTS_FILE_PATH|APT_CONFIG|SYSTEM_WGETRC)$`)
	// unsafeHeader matches the headers that route or frame a request, and those that hosts commonly log or send back.
	unsafeHeader = regexp.MustCompile(`(?i)^(Host|Connection|Keep-Alive|Upgrade|TE|Trailer|Transfer-Encoding|Expect|Range|Via|Forwarded|Origin|Referer|User-Agent|` +
		`Accept(-.*)?|(Content|Proxy|X-Forwarded|If)-.*|Sec-WebSocket-(Key|Version|Extensions))$`)
)

func (c *Config) validateSecrets(v *validation) {
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		secret, key := c.Secrets[name], "secrets."+name
		v.require(policies.ValidSecretName(name), "secrets: %.80q is not a secret's name; use lower-case letters, digits, _, . and -, as in forge-read", name)
		v.require(secret.File != "", "%s.file: name the file that holds the value, such as keys/%s.token", key, name)
		v.require(variableName.MatchString(secret.Env), "%s.env: give the name of the variable for the placeholder, such as FORGE_TOKEN", key)
		v.require(!reservedVariable.MatchString(secret.Env), "%s.env: %s is a variable that the gateway sets or depends on; choose another", key, secret.Env)
		for _, cache := range slices.Sorted(maps.Keys(c.Caches)) {
			_, set := c.Caches[cache].Env[secret.Env]
			v.require(!set, "%s.env: the cache %s sets %s too; choose another", key, cache, secret.Env)
		}
		v.require(placeholderPrefix.MatchString(secret.Prefix), "%s.prefix: give at most 32 letters, digits, _, . and -, such as sk-", key)
		v.require(len(secret.Hosts) > 0, "%s.hosts: list where the value may go, such as [git.example.org:443]", key)
		for _, listed := range secret.Hosts {
			host, port, ok := splitOpaque(listed)
			v.require(ok && !strings.Contains(host, "%"), "%s.hosts: %q is not one host:port, such as git.example.org:443", key, listed)
			v.require(!c.Egress.IsOpaque(host, port), "%s.hosts: %s is also in egress.opaque, where the gateway reads no request; remove it from one", key, listed)
		}
		v.require(secret.Headers == nil || len(secret.Headers) > 0, "%s.headers: list at least one, or leave it out for Authorization", key)
		for _, header := range secret.Headers {
			v.require(httpguts.ValidHeaderFieldName(header), "%s.headers: give only the names of headers, such as Authorization", key)
			v.require(!unsafeHeader.MatchString(header), "%s.headers: %s cannot carry a secret, since it steers the request or is commonly logged or sent back", key, header)
		}
	}
}

// canonicalHosts spells valid host:port pairs as requests do, each once.
func canonicalHosts(pairs []string) (canonical []string) {
	for _, listed := range pairs {
		host, port, _ := splitOpaque(listed)
		if pair := net.JoinHostPort(host, strconv.Itoa(port)); !slices.Contains(canonical, pair) {
			canonical = append(canonical, pair)
		}
	}
	return canonical
}
