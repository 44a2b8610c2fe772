package dockerproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/portforward"
)

// The proxy sends each start and restart with AskPorts in PortsHeader. For a container that has ports, the door
// answers 428 with [Ports]. The proxy listens, and repeats the call with the mappings that it got, as JSON.
const (
	PortsHeader = "Sallyport-Ports"
	AskPorts    = "ask"
)

// Ports is where to listen for a container.
type Ports struct {
	Container string
	Mappings  []portforward.Mapping
}

// watchPause is the time between two attempts to wait for a container's end.
const watchPause = time.Second

var startPaths = regexp.MustCompile(`/containers/([^/]+)/(start|restart)$`)

// publisher is the transport of plain calls. It listens for a container's ports while that runs.
type publisher struct {
	*proxy

	mu         sync.Mutex
	containers map[string]*publication
}

// publication is one container's listeners. The publisher's lock guards it.
type publication struct {
	bound     []portforward.Mapping
	listeners []*portforward.Listener
	// starts counts the starts that have begun, and starting those in progress. A restart keeps the listeners.
	starts, starting int
}

// RoundTrip implements [http.RoundTripper].
func (p *publisher) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodPost || !startPaths.MatchString(r.URL.Path) {
		return p.transport.RoundTrip(r)
	}
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if body, err = io.ReadAll(io.LimitReader(r.Body, maxBodyBytes)); err != nil {
			return nil, err
		}
	}
	ask := withBody(r.Context(), r, body)
	ask.Header.Set(PortsHeader, AskPorts)
	response, err := p.transport.RoundTrip(ask)
	if err != nil || response.StatusCode != http.StatusPreconditionRequired {
		return response, err
	}
	defer response.Body.Close()
	var ports Ports
	if err := json.NewDecoder(response.Body).Decode(&ports); err != nil {
		return nil, err
	}
	// The start goes on if the client leaves, so that no container runs without its listeners.
	again := withBody(p.ctx, r, body)
	again.URL.Path, again.URL.RawPath = startPaths.ReplaceAllString(r.URL.Path, "/containers/"+ports.Container+"/$2"), ""
	return p.start(again, ports)
}

func (p *publisher) start(r *http.Request, ports Ports) (*http.Response, error) {
	p.closeStopped(ports)
	published, err := p.listen(ports)
	if err != nil {
		// The door refuses this one, and so records the failure and removes a container that has --rm.
		r.Header.Del(PortsHeader)
		if response, err := p.transport.RoundTrip(r); err == nil {
			_ = response.Body.Close()
		}
		return errorResponse(http.StatusInternalServerError, dockerMessage("sallyport docker-proxy cannot publish a port: "+err.Error())), nil
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		published.starting--
		go p.watch(ports.Container, published, published.starts)
	}()
	bound, _ := json.Marshal(published.bound) // addresses and numbers always encode
	r.Header.Set(PortsHeader, string(bound))
	return p.transport.RoundTrip(r)
}

// listen opens all of a container's ports, or none, and counts a start.
func (p *publisher) listen(ports Ports) (*publication, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	published := p.containers[ports.Container]
	if published == nil {
		published = &publication{}
		for _, m := range ports.Mappings {
			listener, err := portforward.Listen(m.Local)
			if err != nil {
				published.close()
				return nil, err
			}
			m.Local = listener.Addr()
			published.bound, published.listeners = append(published.bound, m), append(published.listeners, listener)
			// The client sees a reset, and the log has the reason.
			go listener.Serve(p.ctx, func(ctx context.Context) (client.PortConn, error) { return p.dial(ctx, ports.Container, m.Remote) }, func(error) {})
		}
		p.containers[ports.Container] = published
	}
	published.starts++
	published.starting++
	return published, nil
}

func (p *publication) close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
}

// release closes the listeners of a container that was seen to have stopped, unless it has been started since.
func (p *publisher) release(id string, published *publication, starts int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.containers[id] == published && published.starts == starts && published.starting == 0 {
		published.close()
		delete(p.containers, id)
	}
}

func (p *publisher) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, published := range p.containers {
		published.close()
	}
}

// watch releases the listeners once the container is not running. It outlasts a gateway that is down or busy.
func (p *publisher) watch(id string, published *publication, starts int) {
	for !p.isOver(http.MethodPost, id, "/wait", func(body io.Reader) bool { return json.NewDecoder(body).Decode(new(any)) == nil }) {
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(watchPause):
		}
	}
	p.release(id, published, starts)
}

// closeStopped frees the wanted addresses of containers that have stopped. A client may hear of a stop before watch does.
func (p *publisher) closeStopped(wanted Ports) {
	var checks []func()
	p.mu.Lock()
	for id, published := range p.containers {
		starts, inTheWay := published.starts, slices.ContainsFunc(published.bound, func(held portforward.Mapping) bool {
			return slices.ContainsFunc(wanted.Mappings, func(m portforward.Mapping) bool { return m.Local == held.Local })
		})
		if inTheWay && id != wanted.Container && published.starting == 0 {
			checks = append(checks, func() {
				if p.isOver(http.MethodGet, id, "/json", isStopped) {
					p.release(id, published, starts)
				}
			})
		}
	}
	p.mu.Unlock()
	for _, check := range checks {
		check()
	}
}

func isStopped(body io.Reader) bool {
	var container struct{ State struct{ Running bool } }
	return json.NewDecoder(body).Decode(&container) == nil && !container.State.Running
}

// isOver reports whether a container is gone or out of this token's reach, or else what stopped reads in the answer.
func (p *publisher) isOver(method, id, call string, stopped func(io.Reader) bool) bool {
	response, err := p.call(p.ctx, method, "/containers/"+id+call, http.Header{})
	if err != nil {
		return false
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return stopped(response.Body)
	}
	return slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, response.StatusCode)
}

func (p *publisher) dial(ctx context.Context, id string, port int) (client.PortConn, error) {
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {client.PortProtocol}}
	response, err := p.call(ctx, http.MethodPost, "/containers/"+id+"/forward?port="+strconv.Itoa(port), upgrade)
	if err != nil {
		return nil, err
	}
	if conn, ok := response.Body.(client.PortConn); ok {
		return conn, nil
	}
	return nil, errors.Join(fmt.Errorf("the gateway answered %s", response.Status), response.Body.Close())
}

// call makes a request of the proxy's own.
func (p *proxy) call(ctx context.Context, method, path string, header http.Header) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, method, path, http.NoBody)
	if err != nil {
		return nil, err
	}
	r.Header = header
	p.rewrite(r)
	return p.transport.RoundTrip(r)
}

// withBody copies a request whose body has been read.
func withBody(ctx context.Context, r *http.Request, body []byte) *http.Request {
	out := r.Clone(ctx)
	out.Body, out.ContentLength, out.TransferEncoding, out.Close = http.NoBody, int64(len(body)), nil, false
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	return out
}
