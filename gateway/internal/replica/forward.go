package replica

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const dialTimeout = 5 * time.Second

// addressKey holds, in a request's context, where to dial.
type addressKey struct{}

// Listen adds mutual TLS to the listener for other replicas' requests, and publishes its address.
func (r *Replica) Listen(listener net.Listener, address string) (net.Listener, error) {
	seed, err := r.options.Ledger.DeriveSecret("replicas' authority", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	secure, err := mutualTLS(seed, r.id)
	if err != nil {
		return nil, err
	}
	// A URL's host is the replica's id, which its certificate must name. So no request
	// reaches another server, even if the address in the database is wrong or forged.
	r.transport = &http.Transport{
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			address, _ := ctx.Value(addressKey{}).(string)
			return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
		},
		TLSClientConfig: secure, TLSHandshakeTimeout: dialTimeout,
		DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
	}
	if err := r.member.Advertise(address); err != nil {
		return nil, unavailable(err)
	}
	r.options.Logger.Info("serving as a replica", "replica", r.id, "address", address)
	return tls.NewListener(listener, secure), nil
}

// Forward proxies a request to another replica, which authenticates the caller again.
// The caller's address and scheme go with it. If it returns an error, it has written nothing.
func (r *Replica) Forward(w http.ResponseWriter, request *http.Request, scheme string, to *Peer) (err error) {
	ctx, cancel := context.WithCancel(context.WithValue(request.Context(), addressKey{}, to.replica.Address))
	defer cancel()
	go r.cancelWhenLost(ctx, cancel, to)
	proxy := httputil.ReverseProxy{
		Transport: r.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", to.replica.ID, p.In.URL.RawQuery
			p.Out.Header["X-Forwarded-For"] = p.In.Header["X-Forwarded-For"]
			p.SetXForwarded()
			p.Out.Header.Set("X-Forwarded-Proto", scheme)
		},
		ModifyResponse: func(*http.Response) error {
			clear(w.Header())
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		ErrorLog:     slog.NewLogLogger(r.options.Logger.Handler(), slog.LevelDebug),
	}
	if proxy.ServeHTTP(w, request.WithContext(ctx)); err == nil {
		return nil
	}
	if request.Context().Err() != nil {
		return request.Context().Err()
	}
	then := "if it is lost, its work is closed within seconds"
	if to.keepsDisk {
		then = "the files are not lost, and can be used when it is back"
	}
	return problem.New(http.StatusServiceUnavailable, "replica_unreachable",
		"the replica that holds this work did not answer, and may or may not have acted; %s", then).
		Retry(2).Because(fmt.Errorf("replica %s at %s: %w", to.replica.ID, to.replica.Address, err))
}

// cancelWhenLost ends the wait for a replica that has frozen or been cut off.
func (r *Replica) cancelWhenLost(ctx context.Context, cancel func(), peer *Peer) {
	// A replica that has shut down cleanly gets one more interval for its last response to arrive.
	for gone := false; r.waitInterval(ctx); {
		if gone {
			cancel()
		}
		known, err := r.member.IsRegistered(ctx, peer.replica.ID)
		gone = err == nil && !known
	}
}
