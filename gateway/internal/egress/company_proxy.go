package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// dialHost connects to the address that policy judged for a host, through the company's proxy unless no_proxy lists it.
// The proxy is told the address and never the name, which it might resolve to another.
// An error that is a [problem.Error] can be shown as it is; any other means that the address could not be reached.
func (p *Proxy) dialHost(ctx context.Context, settings config.Egress, host string, address netip.AddrPort) (net.Conn, error) {
	proxy := settings.ProxyFor(host, address)
	if proxy == nil {
		return p.Dial(ctx, address)
	}
	authorization, err := p.proxyAuthorization(settings)
	if err != nil {
		return nil, err
	}
	conn, err := p.dialProxy(ctx, settings, proxy)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	tunnel, err := requestTunnel(conn, address, authorization)
	if !stop() {
		return nil, fmt.Errorf("waiting for the company's proxy to connect: %w", ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
	}
	return tunnel, err
}

// proxyAuthorization reads the credentials at each use, so that they can be rotated. It returns a header's line, or "".
func (p *Proxy) proxyAuthorization(settings config.Egress) (string, error) {
	if settings.ProxyCredentials == "" {
		return "", nil
	}
	path := p.Settings().Path(settings.ProxyCredentials)
	text, err := textfile.Read(path)
	pair := strings.TrimSpace(string(text))
	if err == nil && (!strings.Contains(pair, ":") || strings.ContainsFunc(pair, unicode.IsControl)) {
		err = fmt.Errorf("%s must hold user:password alone, on one line", path)
	}
	if err != nil {
		return "", problem.New(http.StatusServiceUnavailable, "egress_proxy_credentials",
			"the file that egress.proxy_credentials names is missing or does not hold user:password; the operator must mend it").Because(err)
	}
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) + "\r\n", nil
}

func (p *Proxy) dialProxy(ctx context.Context, settings config.Egress, proxy *url.URL) (net.Conn, error) {
	dial := new(net.Dialer).DialContext
	if proxy.Scheme == "https" {
		roots, err := p.upstreamRoots(settings)
		if err != nil {
			return nil, err
		}
		dial = (&tls.Dialer{Config: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}).DialContext
	}
	conn, err := dial(ctx, "tcp", proxy.Host)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_unverified", "the certificate of the company's proxy does not verify; the operator names its authority in egress.ca").Because(err)
	} else if err != nil {
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_unreachable", "the gateway could not connect to the company's proxy, which egress.proxy names").Because(err)
	}
	return conn, nil
}

// requestTunnel sends the CONNECT. Only the status code of the answer is ever reported, since its text may repeat the credentials.
func requestTunnel(conn net.Conn, address netip.AddrPort, authorization string) (net.Conn, error) {
	_, _ = fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n%[2]s\r\n", address, authorization) // a broken connection fails the read too
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // what follows the header is the tunnel
	if err != nil {
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_unreachable", "the company's proxy, which egress.proxy names, gave no HTTP answer")
	}
	switch status := response.StatusCode; {
	case status/100 == 2:
		// The host may have spoken first.
		early, _ := reader.Peek(reader.Buffered())
		return &inbound{Conn: conn, reader: io.MultiReader(bytes.NewReader(early), conn)}, nil
	case status == http.StatusProxyAuthRequired && authorization == "":
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_credentials", "the company's proxy asks for credentials (407); the operator sets egress.proxy_credentials")
	case status == http.StatusProxyAuthRequired, status == http.StatusUnauthorized:
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_credentials", "the company's proxy did not accept the gateway's credentials (%d); the operator checks egress.proxy_credentials", status)
	case status/100 == 5:
		return nil, problem.New(http.StatusBadGateway, codeUnreachable, "the company's proxy could not connect to %s (%d)", address, status)
	default:
		return nil, problem.New(http.StatusBadGateway, "egress_proxy_refused", "the company's proxy refused a tunnel to %s (%d); it must allow CONNECT to that address and port", address, status)
	}
}
