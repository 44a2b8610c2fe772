package gateway

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// listen opens the configured address. Tokens and code cross it, so anything but loopback needs TLS.
func listen(s *state.Folder, unsafePlainHTTP bool) (listener net.Listener, url string, err error) {
	address, err := net.ResolveTCPAddr("tcp", s.Config.Listen)
	if err != nil {
		return nil, "", fmt.Errorf("listen: %w", err)
	}
	var secure *tls.Config
	switch {
	case s.Config.TLS.Cert != "":
		certificate, err := s.KeyPair()
		if err != nil {
			return nil, "", err
		}
		// HTTP/1.1 alone, because the Docker door takes connections over.
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	case !address.IP.IsLoopback() && !unsafePlainHTTP:
		return nil, "", fmt.Errorf("%s is not a loopback address, and without TLS tokens and code would cross the network in the clear; "+
			"set tls.cert and tls.key, or pass --unsafe-plain-http", s.Config.Listen)
	}
	tcp, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, "", err
	}
	listener = connlimit.NewListener(tcp, connlimit.DefaultLimits())
	if secure == nil {
		return listener, "http://" + listener.Addr().String(), nil
	}
	return tls.NewListener(listener, secure), "https://" + listener.Addr().String(), nil
}

// listenForReplicas returns nil for a gateway without replicas.
func (c *server) listenForReplicas() (net.Listener, error) {
	if c.Replica == nil {
		return nil, nil
	}
	settings := c.Config.Replica
	tcp, err := net.Listen("tcp", cmp.Or(settings.Listen, settings.Address))
	if err != nil {
		return nil, fmt.Errorf("replica.address: %w", err)
	}
	host, port, _ := net.SplitHostPort(settings.Address) // it was validated
	if port == "0" {
		_, port, _ = net.SplitHostPort(tcp.Addr().String())
	}
	listener, err := c.Replica.Listen(connlimit.NewListener(tcp.(*net.TCPListener), connlimit.DefaultLimits()), net.JoinHostPort(host, port))
	if err != nil {
		_ = tcp.Close()
	}
	return listener, err
}
