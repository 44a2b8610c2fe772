package docker

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/dockerproxy"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/portforward"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// portBinding is one --publish, as the client wrote it.
type portBinding struct{ port, hostIP, hostPort string }

func (r *createRequest) readPorts(at string, value jsontext.Value) error {
	var ports map[string]jsontext.Value
	if err := into(&ports, "an object")(at, value); err != nil {
		return err
	}
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		var bindings []portBinding
		members := func(b *portBinding) fields { return fields{"HostIp": text(&b.hostIP), "HostPort": text(&b.hostPort)} }
		if err := list(&bindings, members)(at+"/"+problem.Shorten(port), ports[port]); err != nil {
			return err
		}
		if len(bindings) == 0 {
			bindings = []portBinding{{}} // Docker chooses a port for it
		}
		for _, b := range bindings {
			b.port = port
			r.ports = append(r.ports, b)
		}
		if len(r.ports) > maxItems {
			return problem.Invalid("--publish", "more than %d ports", maxItems)
		}
	}
	return nil
}

// everywhere reports whether Docker would listen on all of the host's addresses.
func (b portBinding) everywhere() bool { return b.hostIP == "" || b.hostIP == "0.0.0.0" }

// mapping returns where the proxy is to listen, or else the name of what is not supported.
func (b portBinding) mapping() (m portforward.Mapping, option string, err error) {
	portText, protocol, _ := strings.Cut(b.port, "/")
	port, portErr := strconv.ParseUint(portText, 10, 16)
	hostPort, hostPortErr := strconv.ParseUint(cmp.Or(b.hostPort, "0"), 10, 16)
	if b.everywhere() {
		b.hostIP = "127.0.0.1"
	}
	switch address, addressErr := netip.ParseAddr(b.hostIP); {
	case protocol != "" && protocol != "tcp":
		return m, "--publish of a protocol other than TCP", nil
	case strings.Contains(b.hostPort, "-"):
		return m, "--publish with a range of host ports for one port", nil
	case portErr != nil || port == 0 || hostPortErr != nil || addressErr != nil:
		return m, "", problem.Invalid("--publish", "want [ADDRESS:][HOST_PORT:]PORT, with an IP address and ports up to 65535")
	case !address.IsLoopback() || address.Zone() != "":
		return m, "--publish on an address other than loopback", nil
	default:
		return portforward.Mapping{Local: netip.AddrPortFrom(address.Unmap(), uint16(hostPort)), Remote: int(port)}, "", nil
	}
}

func (t *translation) ports() error {
	var ports []int
	for _, b := range t.from.ports {
		switch m, option, err := b.mapping(); {
		case err != nil:
			return err
		case option != "":
			t.unsupported.add(option)
		default:
			ports = append(ports, m.Remote)
		}
	}
	return t.to.SetPorts(ports)
}

// askedPorts is for a request that was admitted, and so has only bindings that are supported.
func (r *createRequest) askedPorts() (all []portforward.Mapping) {
	for _, b := range r.ports {
		m, _, _ := b.mapping()
		all = append(all, m)
	}
	return all
}

func (r *createRequest) portWarnings() []string {
	if !slices.ContainsFunc(r.ports, portBinding.everywhere) {
		return nil
	}
	return []string{"Ports are published only on 127.0.0.1, on the machine of sallyport docker-proxy."}
}

// awaitPorts reports whether a start may go ahead: the container has no ports, or the caller listens for them.
// If not, and there is no error, it has told the proxy which they are. See [dockerproxy.PortsHeader].
func (k *call) awaitPorts() (ready bool, err error) {
	r := settingsOf(k.sandbox)
	if len(r.ports) == 0 {
		return true, nil
	}
	asked := r.askedPorts()
	var bound []portforward.Mapping
	switch header := k.Request().Header.Get(dockerproxy.PortsHeader); {
	case header == dockerproxy.AskPorts:
		return false, rest.Reply(k, http.StatusPreconditionRequired, dockerproxy.Ports{Container: k.sandbox.ID, Mappings: asked})
	case header == "":
		// After a failed start, a client that asked for automatic removal waits for it.
		if k.sandbox.AutoRemove && !k.sandbox.State().Interrupted {
			_ = k.sandbox.Remove(false) // one that runs stays
		}
		return false, problem.New(http.StatusPreconditionRequired, "ports_not_bound",
			`the container publishes the ports %v, and nothing listens for them; start it through "sallyport docker-proxy"`, k.sandbox.State().Container.Spec.Program.Ports)
	case json.Unmarshal([]byte(header), &bound) != nil || !slices.EqualFunc(asked, bound, isBoundAs):
		return false, problem.Invalid(dockerproxy.PortsHeader, "it does not match the container's ports")
	}
	r.published.Store(&bound)
	return true, nil
}

func isBoundAs(asked, bound portforward.Mapping) bool {
	if asked.Local.Port() == 0 {
		asked.Local = netip.AddrPortFrom(asked.Local.Addr(), bound.Local.Port())
	}
	return asked == bound
}

// forward carries one connection that the proxy accepted.
func forward(k *call) error {
	k.releaseBody()
	return rest.ForwardPort(k.Context, k.who, k.sandbox, k.QueryParam("port"))
}

// publishedIn returns where the ports are, which is nowhere unless the container runs.
func (r *createRequest) publishedIn(s sandboxes.State) []portforward.Mapping {
	if bound := r.published.Load(); bound != nil && s.Status == sandboxes.StatusRunning {
		return *bound
	}
	return nil
}

func portName(port int) string { return strconv.Itoa(port) + "/tcp" }

func exposedPorts(spec runner.Spec) object {
	ports := object{}
	for _, port := range spec.Program.Ports {
		ports[portName(port)] = object{}
	}
	return ports
}

func describePorts(mappings []portforward.Mapping) map[string][]object {
	ports := map[string][]object{}
	for _, m := range mappings {
		name := portName(m.Remote)
		ports[name] = append(ports[name], object{"HostIp": m.Local.Addr().String(), "HostPort": strconv.Itoa(int(m.Local.Port()))})
	}
	return ports
}

func listPorts(mappings []portforward.Mapping) []object {
	ports := []object{}
	for _, m := range mappings {
		ports = append(ports, object{"IP": m.Local.Addr().String(), "PublicPort": m.Local.Port(), "PrivatePort": m.Remote, "Type": "tcp"})
	}
	return ports
}
