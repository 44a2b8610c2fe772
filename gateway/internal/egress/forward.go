package egress

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// errCarried tells ReverseProxy that nothing is left for it to do.
var errCarried = errors.New("the WebSocket has ended")

// forward makes one plain HTTP request, on a connection and under a decision of its own.
func (s *session) forward(w http.ResponseWriter, r *http.Request, to destination) {
	var responded bool
	err := s.connect(to, "", func(ctx context.Context, upstream net.Conn) (err error) {
		control := http.NewResponseController(w)
		interrupted := make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			defer close(interrupted)
			_, _ = control.SetReadDeadline(time.Now()), control.SetWriteDeadline(time.Now())
		})
		responded, err = exchange(ctx, w, r, to, upstream)
		if !stop() {
			<-interrupted
		}
		return err
	})
	switch {
	case err == nil && responded && r.Context().Err() == nil:
		return
	case err != nil && !responded:
		s.reply(w, to, err)
		return
	case err != nil:
		_ = s.failed(to, err)
	}
	// Breaking the connection is the only way left to say that the response is incomplete.
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_ = conn.Close()
	}
}

// exchange sends a request over upstream and copies the response, or the WebSocket that it opens. It reports whether the response began.
func exchange(ctx context.Context, w http.ResponseWriter, r *http.Request, to destination, upstream net.Conn) (responded bool, err error) {
	broke := func(cause error) {
		// A request that the program cancelled has not failed.
		if r.Context().Err() == nil {
			err = problem.New(http.StatusBadGateway, "egress_broken", "%s gave no whole HTTP answer", to).Because(cause)
		}
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) { pinHost(p, to) },
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return upstream, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		ModifyResponse: func(response *http.Response) error {
			if responded = response.StatusCode != http.StatusSwitchingProtocols; responded {
				return nil
			}
			if responded = acceptsWebSocket(response); !responded {
				return http.ErrNotSupported
			}
			// ReverseProxy's own relay would lose what it had read ahead, and outlive ctx.
			return cmp.Or(carryWebSocket(ctx, w, response, upstream), errCarried)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			if !errors.Is(cause, errCarried) {
				broke(cause)
			}
		},
		ErrorLog:      slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		FlushInterval: -1,
	}
	// ReverseProxy panics on a broken response, and the outcome must still be recorded.
	defer func() {
		if cause := recover(); cause != nil {
			broke(http.ErrAbortHandler)
		}
	}()
	proxy.ServeHTTP(w, r)
	return responded, err
}

// pinHost sends a request to the admitted host, whatever its own Host header said.
func pinHost(p *httputil.ProxyRequest, to destination) {
	out := p.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", to.String(), p.In.URL.RawQuery
	out.URL.Opaque, out.URL.User = "", nil
	out.Host = strings.TrimSuffix(to.String(), ":80")
	if !asksForWebSocket(out) {
		// After another upgrade, such as to h2c, the connection could name any host.
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	out.Trailer = nil
}
