package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// errCarried tells ReverseProxy that nothing is left for it to do.
var errCarried = errors.New("the WebSocket has ended")

// exchange is one HTTP request of a program, and its response.
type exchange struct {
	*session
	settings *config.Live
	to       destination
	writer   http.ResponseWriter
	control  *http.ResponseController
	request  *http.Request
	body     programBody
	// small is the whole body, if it was read ahead.
	small []byte
	facts policies.HTTP
	uses  []use
	// ruled says that the host has a secret or a request rule, and described that policy sees the facts.
	ruled, described bool

	// The rest is set once the request is allowed.
	meter *meter
	// scrubbed finds what must not reach the program. Wanted is the range that it asked for, if that was widened.
	scrubbed matchers
	wanted   *byteRange
	// status is the host's.
	status int
	// responded says that the program has been sent the start of a response, and complete that it has all of it.
	responded, complete bool
}

// relay sends the request to the address that was admitted, and copies the response, or the WebSocket that it opens.
func (x *exchange) relay(ctx context.Context, admitted policies.Connection) (admission.Traffic, error) {
	ctx, x.meter = x.newMeter(ctx)
	defer x.meter.close()
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		// Until the response begins, the program can still be told why there is none.
		if _ = x.control.SetReadDeadline(time.Now()); x.meter.received.Load() > 0 {
			_ = x.control.SetWriteDeadline(time.Now().Add(linger / 10))
		}
	})
	var connected atomic.Bool
	err := x.send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), admitted)
	if !stop() {
		<-interrupted
	}
	switch _, ours := errors.AsType[*problem.Error](err); {
	case err == nil || errors.Is(err, errCarried):
		x.complete, err = true, nil
	case ours:
	case x.request.Context().Err() != nil:
		// A request that the program cancelled has not failed.
		err = nil
	default:
		// The cause is dropped, since it may quote the host's answer, and so a secret's value.
		err = problem.New(http.StatusBadGateway, "egress_broken", "%s gave no whole HTTP answer", x.to)
	}
	traffic, err := x.meter.result(ctx, err)
	if traffic.Status = x.status; !connected.Load() {
		traffic.Sent = 0
	}
	return traffic, err
}

func (x *exchange) send(ctx context.Context, admitted policies.Connection) (err error) {
	if err := x.refuseDisguise(); err != nil {
		return err
	}
	values, err := x.readValues()
	way := route{admitted: admitted, settings: x.settings.Egress, webSocket: x.facts.WebSocket}
	if err == nil && x.to.opened {
		way.roots, err = x.upstreamRoots(way.settings)
	}
	if err != nil {
		return err
	}
	// The request ends with the program's, or else with ctx.
	sending, cancel := context.WithCancel(context.WithValue(ctx, routeKey{}, way))
	defer cancel()
	defer context.AfterFunc(x.request.Context(), cancel)()
	transport, release := x.transport()
	defer release()
	var bodyErr error
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { x.rewrite(p.Out, x.pool.key(x.settings, way)) },
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			if err := x.meter.send(len(out.Method+out.URL.RequestURI()+out.Host+"  HTTP/1.1\r\nHost: \r\n\r\n") + headerBytes(out.Header)); err != nil {
				return nil, err
			}
			if err := x.attachBody(out); err != nil {
				return nil, err
			}
			putValues(out.Header, x.uses, values)
			return transport.RoundTrip(out)
		}),
		ModifyResponse: func(response *http.Response) error {
			if response.ProtoMajor == 1 {
				release()
			}
			return x.receive(ctx, response, &bodyErr)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		ErrorLog:     slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		BufferPool:   &x.buffers,
	}
	// The outcome must be recorded whatever happens, and what a panic says may hold a value.
	defer func() {
		if recover() != nil {
			err = cmp.Or(bodyErr, http.ErrAbortHandler)
		}
	}()
	_ = x.control.EnableFullDuplex() // HTTP/2 always is
	// ReverseProxy reports a broken body, by a panic, only if it finds a server in the context.
	sending = context.WithValue(sending, http.ServerContextKey, x.request.Context().Value(http.ServerContextKey))
	proxy.ServeHTTP(responseWriter{x.writer, x}, x.request.WithContext(sending))
	if x.responded && x.status != http.StatusSwitchingProtocols {
		x.cleanHeader(x.writer.Header()) // it now has the trailers
	}
	return err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// rewrite makes the outgoing request the one that policy saw, whatever its own target and Host said.
func (x *exchange) rewrite(out *http.Request, poolKey string) {
	in := x.request.URL
	out.URL = &url.URL{Scheme: x.to.scheme(), Host: poolKey, Opaque: x.facts.Path, RawQuery: in.RawQuery, ForceQuery: in.ForceQuery}
	if !x.described {
		out.URL.Path, out.URL.RawPath = in.Path, in.RawPath
	}
	out.Host, out.Close, out.Trailer = x.to.hostHeader(), false, nil
	if !x.facts.WebSocket || !asksForWebSocket(out) {
		// After another upgrade, such as to h2c, the connection could name any host.
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
		out.Close = !x.to.opened
	}
	for name := range out.Header {
		if plain := plainName(name); strings.HasPrefix(plain, "x-forwarded-") || plain == "x-host" || plain == "x-http-host-override" {
			delete(out.Header, name)
		}
	}
	if len(x.scrubbed) > 0 {
		x.askForScrubbable(out)
	}
}

// receive readies a response for the program. If its body later fails, the cause is put in bodyErr.
func (x *exchange) receive(ctx context.Context, response *http.Response, bodyErr *error) (err error) {
	x.status = response.StatusCode
	if err := x.meter.receive(len("HTTP/1.1 \r\n\r\n"+response.Status) + headerBytes(response.Header)); err != nil {
		return err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		if !acceptsWebSocket(response) {
			return http.ErrNotSupported
		}
		// ReverseProxy's own relay would lose what it had read ahead, and outlive ctx.
		return cmp.Or(x.carryWebSocket(ctx, response), errCarried)
	}
	source := response.Body
	body := x.meter.receiving(source)
	if len(x.scrubbed) > 0 {
		if body, err = x.scrubBody(response, body); err != nil {
			return err
		}
	}
	if len(response.Trailer) > 0 {
		// HTTP/1 has trailers only after chunks.
		response.Header.Del("Content-Length")
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{iofunc.Reader(func(p []byte) (int, error) {
		n, err := body.Read(p)
		if errors.Is(err, io.EOF) {
			err = cmp.Or(x.meter.receive(headerBytes(response.Trailer)), err)
		}
		*bodyErr = err
		return n, err
	}), source}
	return nil
}
