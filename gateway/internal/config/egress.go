package config

import (
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxConcurrent is what the guest's protocol can carry, with room to spare.
const maxConcurrent = 60

// Egress bounds the connections that the gateway makes for each container.
// Which hosts may be reached is policy data.
type Egress struct {
	// Hosts maps a name to the address to use in place of a look-up. Policy still checks that address.
	Hosts map[string]string `yaml:"hosts"`
	// Opaque lists the host:port pairs whose tunnels are not inspected, for protocols other than TLS and HTTP.
	Opaque []string `yaml:"opaque"`
	// CA is a PEM file of authorities that are trusted, besides the system's, for opened hosts and an https:// Proxy.
	CA string `yaml:"ca"`
	// Proxy is the URL of a company's proxy, and NoProxy lists what is reached without it.
	Proxy   string   `yaml:"proxy"`
	NoProxy []string `yaml:"no_proxy"`
	// ProxyCredentials is a file that holds user:password.
	ProxyCredentials string `yaml:"proxy_credentials"`
	// Concurrent is how many connections are served at a time, and Connections how many in all.
	Concurrent  int      `yaml:"concurrent"`
	Connections int      `yaml:"connections"`
	Sent        Size     `yaml:"sent"`
	Received    Size     `yaml:"received"`
	Idle        Duration `yaml:"idle"`
}

// canonicalHost normalizes a host in the same way as the parser of requests.
func canonicalHost(host string) string {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// AddressOf returns the address that Hosts gives a name, or "".
func (e Egress) AddressOf(host string) string {
	for name, address := range e.Hosts {
		if canonicalHost(name) == host {
			return address
		}
	}
	return ""
}

// IsOpaque reports whether Opaque lists a host and port.
func (e Egress) IsOpaque(host string, port int) bool {
	return slices.ContainsFunc(e.Opaque, func(listed string) bool {
		name, number, ok := splitOpaque(listed)
		return ok && name == host && number == port
	})
}

var egressName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`)

func splitOpaque(listed string) (host string, port int, ok bool) {
	host, portText, err := net.SplitHostPort(listed)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	_, notAddress := netip.ParseAddr(host)
	host = canonicalHost(host)
	return host, int(number), err == nil && portErr == nil && number > 0 && (notAddress == nil || egressName.MatchString(host))
}

func (e Egress) validate(v *validation) {
	e.validateProxy(v)
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(e.Hosts)) {
		host := canonicalHost(name)
		v.require(egressName.MatchString(host) && !seen[host], "egress.hosts: %q is not one host name without a port, or is there twice", name)
		v.require(net.ParseIP(e.Hosts[name]) != nil, "egress.hosts.%s: %q is not an IP address", name, e.Hosts[name])
		seen[host] = true
	}
	for _, listed := range e.Opaque {
		_, _, ok := splitOpaque(listed)
		v.require(ok, "egress.opaque: %q is not one host:port, such as git.example.org:22", listed)
	}
	v.require(e.Concurrent >= 1 && e.Concurrent <= maxConcurrent, "egress.concurrent: %d is not between 1 and %d", e.Concurrent, maxConcurrent)
	v.require(e.Connections > 0 && e.Sent > 0 && e.Received > 0 && e.Idle > 0, "egress: connections, sent, received and idle must each be more than 0")
}
