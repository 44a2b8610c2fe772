package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// ProxyFor returns the company proxy through which to reach a host at an address, or nil to connect directly.
// The URL always has a port.
func (e Egress) ProxyFor(host string, address netip.AddrPort) *url.URL {
	direct := slices.ContainsFunc(e.NoProxy, func(listed string) bool {
		entry, ok := parseNoProxy(listed)
		return ok && entry.matches(host, address)
	})
	if e.Proxy == "" || direct {
		return nil
	}
	proxy, _ := parseProxy(e.Proxy) // if it is not valid it has no host, and nothing connects
	return proxy
}

func parseProxy(text string) (proxy *url.URL, ok bool) {
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Hostname() == "" || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return &url.URL{}, false
	}
	usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	port := cmp.Or(u.Port(), usual)
	if number, err := strconv.ParseUint(port, 10, 16); usual == "" || err != nil || number == 0 {
		return &url.URL{}, false
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return u, true
}

// noProxy is an entry of no_proxy: a domain or a range of addresses, and a port or 0 for any.
type noProxy struct {
	domain    string
	addresses netip.Prefix
	port      int
}

func parseNoProxy(listed string) (entry noProxy, ok bool) {
	if addresses, err := netip.ParsePrefix(listed); err == nil {
		return noProxy{addresses: addresses}, true
	}
	listed = strings.TrimPrefix(strings.TrimPrefix(listed, "*."), ".")
	host, port, hasPort := splitOpaque(listed)
	if !hasPort {
		host, port = canonicalHost(listed), 0
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return noProxy{addresses: netip.PrefixFrom(address, address.BitLen()), port: port}, true
	}
	return noProxy{domain: host, port: port}, egressName.MatchString(host)
}

func (n noProxy) matches(host string, address netip.AddrPort) bool {
	named := n.domain != "" && strings.HasSuffix("."+host, "."+n.domain)
	return (named || n.addresses.Contains(address.Addr())) && (n.port == 0 || n.port == int(address.Port()))
}

// validateProxy never quotes the URL, which may have been given a password.
func (e Egress) validateProxy(v *validation) {
	if strings.Contains(e.Proxy, "@") {
		v.require(false, "egress.proxy: the URL must not hold credentials; put user:password in a file, and name that in egress.proxy_credentials")
	} else if _, ok := parseProxy(e.Proxy); e.Proxy != "" {
		v.require(ok, "egress.proxy: it is not an http:// or https:// URL of a host and port alone, such as http://proxy.example.org:3128")
	}
	v.require(e.Proxy != "" || e.ProxyCredentials == "" && len(e.NoProxy) == 0, "egress: no_proxy and proxy_credentials need egress.proxy")
	for _, listed := range e.NoProxy {
		_, ok := parseNoProxy(listed)
		v.require(ok, "egress.no_proxy: %q is not one domain, address or range, such as example.org, example.org:443 or 10.0.0.0/8", listed)
	}
}
