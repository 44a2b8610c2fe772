package config

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestProxyFor(t *testing.T) {
	const through, direct = "http://proxy.example.org:80", "<nil>"
	e := Egress{Proxy: "HTTP://proxy.example.org/", NoProxy: []string{
		"Corp.Example.", ".dotted.example", "*.starred.example", "git.example.org:22", "10.0.0.0/8", "192.0.2.1", "[2001:db8::1]:443",
	}}
	for destination, want := range map[string]string{
		"corp.example 203.0.113.7:443":      direct,
		"a.b.corp.example 203.0.113.7:443":  direct,
		"notcorp.example 203.0.113.7:443":   through,
		"corp.example.org 203.0.113.7:443":  through,
		"a.dotted.example 203.0.113.7:443":  direct,
		"a.starred.example 203.0.113.7:443": direct,
		"git.example.org 203.0.113.7:22":    direct,
		"git.example.org 203.0.113.7:443":   through,
		"pkg.example.org 10.1.2.3:443":      direct,
		"pkg.example.org 192.0.2.1:80":      direct,
		"pkg.example.org 192.0.2.2:80":      through,
		"pkg.example.org [2001:db8::1]:443": direct,
		"pkg.example.org [2001:db8::1]:80":  through,
		"localhost 127.0.0.1:80":            through,
	} {
		host, address, _ := strings.Cut(destination, " ")
		if got := fmt.Sprint(e.ProxyFor(host, netip.MustParseAddrPort(address))); got != want {
			t.Errorf("%s goes through %s, want %s", destination, got, want)
		}
	}
}

func TestProxySettingsAreChecked(t *testing.T) {
	const proxy, password, notURL = "https://proxy.example.org", "open-sesame", "is not an http:// or https:// URL"
	for _, c := range []struct {
		proxy, credentials, noProxy, want string
	}{
		{proxy: proxy, credentials: "keys/proxy", noProxy: "::1"},
		{proxy: "http://[2001:db8::1]:3128"},
		{proxy: "http://me:" + password + "@proxy.example.org", want: "egress.proxy_credentials"},
		{proxy: "me:" + password + "/%@proxy.example.org", want: "egress.proxy_credentials"},
		{proxy: "http://me:" + password, want: notURL},
		{proxy: "proxy.example.org:3128", want: notURL},
		{proxy: "socks5://proxy.example.org:1080", want: notURL},
		{proxy: proxy + "/proxy.pac", want: notURL},
		{proxy: proxy + ":65536", want: notURL},
		{proxy: proxy, noProxy: "a.example,b.example", want: "is not one domain"},
		{proxy: proxy, noProxy: "*", want: "is not one domain"},
		{proxy: proxy, noProxy: "10.0.0.0/33", want: "is not one domain"},
		{noProxy: "a.example", want: "need egress.proxy"},
		{credentials: "keys/proxy", want: "need egress.proxy"},
	} {
		settings := Default()
		settings.Egress.Proxy, settings.Egress.ProxyCredentials, settings.Egress.NoProxy = c.proxy, c.credentials, strings.Fields(c.noProxy)
		err := settings.Validate()
		if got := fmt.Sprint(err); (err == nil) != (c.want == "") || !strings.Contains(got, c.want) || strings.Contains(got, password) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func FuzzNoProxy(f *testing.F) {
	for _, seed := range []string{"", ".", "*.example.org:443", "10.0.0.0/8", "[::1]:80", "fe80::1%eth0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, listed string) {
		e := Egress{Proxy: "http://proxy.example.org", NoProxy: []string{listed}}
		// No entry takes both a name and an address of each family away from the proxy.
		if e.ProxyFor("a.example", netip.MustParseAddrPort("192.0.2.1:443")) == nil && e.ProxyFor("b.test", netip.MustParseAddrPort("[2001:db8::1]:443")) == nil {
			t.Errorf("%q matches everything", listed)
		}
	})
}
