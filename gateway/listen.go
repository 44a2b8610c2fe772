package gateway

import (
	"crypto/tls"
	"fmt"
	"net"

	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

// listen opens the configured address. Tokens and code cross it, so anything but loopback needs TLS.
func (s *State) listen(unsafePlainHTTP bool) (listener net.Listener, url string, err error) {
	address, err := net.ResolveTCPAddr("tcp", s.config.Listen)
	if err != nil {
		return nil, "", fmt.Errorf("listen: %w", err)
	}
	var secure *tls.Config
	switch {
	case s.config.TLS.Cert != "":
		certificate, err := s.keyPair()
		if err != nil {
			return nil, "", err
		}
		// HTTP/1.1 alone, because the Docker door takes connections over.
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	case !address.IP.IsLoopback() && !unsafePlainHTTP:
		return nil, "", fmt.Errorf("%s is not a loopback address, and without TLS tokens and code would cross the network in the clear; "+
			"set tls.cert and tls.key, or pass --unsafe-plain-http", s.config.Listen)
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

func (s *State) keyPair() (tls.Certificate, error) {
	certFile, keyFile := s.path(s.config.TLS.Cert), s.path(s.config.TLS.Key)
	certificate, err := textfile.Read(certFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.cert: %w", err)
	}
	key, err := textfile.Read(keyFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("tls.key: %w", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s with %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}
