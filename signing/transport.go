package signing

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// restrictedTransport carries every request to a registry, including redirects and requests
// for tokens. It alone decides which hosts are contacted, and whether TLS is required.
type restrictedTransport struct {
	// hosts are the registry and the others that its trust files name.
	hosts       []string
	plainHTTP   bool
	hasCA       bool
	idleTimeout time.Duration
	next        http.RoundTripper
}

func newRestrictedTransport(registryHost string, rules []*rule, o Options) *restrictedTransport {
	t := &restrictedTransport{hosts: []string{registryHost}, idleTimeout: o.Timeout}
	var roots *x509.CertPool
	for _, r := range rules {
		t.hosts = append(t.hosts, r.OtherHosts...)
		t.plainHTTP = t.plainHTTP || r.UnsafePlainHTTP
		if r.caPEM != nil {
			if !t.hasCA {
				if roots, _ = x509.SystemCertPool(); roots == nil {
					roots = x509.NewCertPool()
				}
			}
			t.hasCA = roots.AppendCertsFromPEM(r.caPEM)
		}
	}
	next := &http.Transport{
		DialContext:            o.Dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    o.Timeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 64 << 10,
		IdleConnTimeout:        10 * time.Second,
	}
	if o.Dial == nil {
		next.Proxy, next.DialContext = http.ProxyFromEnvironment, (&net.Dialer{Timeout: o.Timeout}).DialContext
	}
	t.next = next
	return t
}

// allowsHTTP is true with unsafe_plain_http. It is also true if both the registry and host are on
// loopback, unless a configured CA shows that TLS is expected.
func (t *restrictedTransport) allowsHTTP(host string) bool {
	return t.plainHTTP || !t.hasCA && isLoopback(t.hosts[0]) && isLoopback(host)
}

func (t *restrictedTransport) check(u *url.URL) error {
	host := strings.ToLower(u.Host)
	defaultPort := map[string]string{"https": ":443", "http": ":80"}[u.Scheme]
	bare := strings.TrimSuffix(host, defaultPort)
	if !slices.ContainsFunc(t.hosts, func(allowed string) bool {
		allowed = strings.TrimSuffix(allowed, defaultPort)
		domain, wild := strings.CutPrefix(allowed, "*")
		return allowed == bare || wild && strings.HasSuffix(bare, domain)
	}) {
		return refuse(Unreachable, errors.New("the registry points to "+bare+", which no trust file names"),
			"is not available: its registry points to another host; name that host under other_hosts in the file under trust/")
	}
	if u.Scheme != "https" && !t.allowsHTTP(host) {
		return errPlainHTTP
	}
	return nil
}

var errPlainHTTP = errors.New("plain HTTP is refused; use TLS, or set unsafe_plain_http in the trust file")

// RoundTrip times out if the registry sends nothing for too long, before or during its response.
func (t *restrictedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.check(request.URL); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	idleTimer := time.AfterFunc(t.idleTimeout, func() { cancel(context.DeadlineExceeded) })
	if request.Body != nil {
		idleTimer.Stop() // an upload may take longer than the timeout
	}
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	idleTimer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	limit := int64(maxDocumentBytes)
	if size, ok := ctx.Value(blobSize{}).(int64); ok && response.StatusCode == http.StatusOK {
		limit = max(limit, size)
	}
	response.Body = &limitedBody{cancelOnClose{response.Body, func() { cancel(nil) }}, limit, idleTimer, t.idleTimeout}
	return response, nil
}

// blobSize is the context key by which a request raises the cap on its reply.
type blobSize struct{}

// limitedBody is a response body with a size limit, and a timeout on each read.
type limitedBody struct {
	cancelOnClose
	remaining   int64
	idleTimer   *time.Timer
	idleTimeout time.Duration
}

func (r *limitedBody) Read(p []byte) (int, error) {
	r.idleTimer.Reset(r.idleTimeout)
	n, err := r.ReadCloser.Read(p)
	r.idleTimer.Stop()
	if r.remaining -= int64(n); r.remaining < 0 {
		return 0, tooLarge("a reply from its registry", maxDocumentBytes)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = unreachable(err)
	}
	return n, err
}

func unreachable(cause error) error {
	var timeout net.Error
	var certificate *tls.CertificateVerificationError
	switch {
	case errors.As(cause, &certificate):
		return refuse(Unreachable, cause, "is not available: its registry's certificate is not trusted; name its CA certificate as ca in the file under trust/")
	case errors.Is(cause, context.DeadlineExceeded), errors.As(cause, &timeout) && timeout.Timeout():
		return refuse(Unreachable, cause, "is not available: its registry is unreachable or too slow; try again later")
	}
	return refuse(Unreachable, cause, "is not available: its registry is unreachable; try again later")
}
