package egress

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// maxAddresses is how many of a name's addresses are tried, each under a decision of its own.
const maxAddresses = 3

// destination is where a program wants to go.
type destination struct {
	host string
	port int
	// admitted is host:port if the container was admitted with it, and else empty.
	admitted  string
	addresses []netip.Addr
	// serverName is from a TLS ClientHello, and opened says that the gateway has ended that TLS.
	serverName string
	opened     bool
}

func (d destination) String() string { return net.JoinHostPort(d.host, strconv.Itoa(d.port)) }

func (d destination) connection(address netip.Addr) policies.Connection {
	return policies.Connection{Host: d.host, Port: d.port, Address: address.String(), ServerName: d.serverName, Opened: d.opened}
}

func (d destination) scheme() string {
	if d.opened {
		return "https"
	}
	return "http"
}

// hostHeader leaves out the scheme's own port.
func (d destination) hostHeader() string {
	if d.opened {
		return strings.TrimSuffix(d.String(), ":443")
	}
	return strings.TrimSuffix(d.String(), ":80")
}

// sameHost reports whether a host:port pair has this host, on any port.
func (d destination) sameHost(pair string) bool {
	return strings.HasPrefix(pair, net.JoinHostPort(d.host, ""))
}

func (s *session) destinationOf(r *http.Request) (destination, error) {
	target := r.URL.Host
	switch {
	case r.Method == http.MethodConnect:
	case r.URL.Scheme == "http" || r.URL.Scheme == "ws":
		target = net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80"))
	case r.URL.Scheme == "" && asksForWebSocket(r):
		// Java's HttpClient takes a connection that it kept to the proxy for one to the host.
		named := url.URL{Host: r.Host}
		target = net.JoinHostPort(named.Hostname(), cmp.Or(named.Port(), "80"))
	default:
		return destination{}, problem.New(http.StatusBadRequest, "egress_malformed", "this is a proxy: send a whole http:// URL, or CONNECT for https")
	}
	host, port, ok := request.HostPort(target)
	if !ok {
		return destination{}, problem.New(http.StatusBadRequest, "egress_malformed", "%.100q is not a host and a port", target)
	}
	to := destination{host: host, port: port}
	if slices.Contains(s.container.Egress, to.String()) {
		to.admitted = to.String()
	}
	return to, nil
}

// begin lets an attempt go on only if it is for an admitted host, and within the container's bounds.
func (s *session) begin(to destination) error {
	if to.admitted == "" {
		return s.denyUnnamedHost(to)
	}
	if err := s.checkBytes(); err != nil {
		return err
	}
	return s.attempts.attempt(s.ctx, to.admitted)
}

// denyUnnamedHost has policy deny a host that the request did not name. The name is
// not looked up, whatever policy says: a DNS query would leak it.
func (s *session) denyUnnamedHost(to destination) error {
	if s.attempts.mayRecord("") {
		if err := s.gate.Preview(s.ctx, policies.Connection{Host: to.host, Port: to.port}); err != nil {
			return err
		}
	}
	return problem.New(http.StatusForbidden, "egress_not_admitted", "the request did not name %s in egress", to)
}

// resolve finds an admitted host's addresses. Nothing looks its name up again for this connection.
func (s *session) resolve(to *destination) error {
	if address, err := netip.ParseAddr(cmp.Or(s.Settings().Egress.AddressOf(to.host), to.host)); err == nil {
		to.addresses = []netip.Addr{address.Unmap()}
		return nil
	}
	name := to.host
	if strings.Contains(name, ".") {
		// The machine's search domains must not make another name of it.
		name += "."
	}
	ctx, cancel := context.WithTimeout(s.ctx, stepTimeout)
	defer cancel()
	found, err := s.Resolve(ctx, name)
	if err != nil || len(found) == 0 {
		return problem.New(http.StatusBadGateway, "egress_unresolved", "the gateway found no address for %s", to.host).Because(err)
	}
	to.addresses = choose(found)
	return nil
}

// choose takes IPv4 and IPv6 addresses in turn, since the machine may lack either.
func choose(found []netip.Addr) []netip.Addr {
	var four, six, chosen []netip.Addr
	for _, address := range found {
		if address = address.Unmap(); address.Is4() {
			four = append(four, address)
		} else {
			six = append(six, address)
		}
	}
	for i := range maxAddresses {
		for _, family := range [][]netip.Addr{four, six} {
			if i < len(family) && len(chosen) < maxAddresses {
				chosen = append(chosen, family[i])
			}
		}
	}
	return chosen
}
