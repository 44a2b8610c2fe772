package forward

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const requestTimeout = 30 * time.Second

func newClient(o Options) (*http.Client, error) {
	if err := checkURL(o.URL); err != nil {
		return nil, err
	}
	if o.TokenFile != "" {
		if _, err := textfile.ReadToken(o.TokenFile); err != nil {
			return nil, fmt.Errorf("cannot read the sink's token: %w", err)
		}
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		var err error
		if settings.RootCAs, err = textfile.ReadCertPool(o.CAFile); err != nil {
			return nil, fmt.Errorf("cannot read the sink's CA certificates: %w", err)
		}
	}
	return &http.Client{
		Transport: &http.Transport{TLSClientConfig: settings, Proxy: http.ProxyFromEnvironment, IdleConnTimeout: requestTimeout},
		Timeout:   requestTimeout,
		// Following one would turn the POST into a GET, whose success would lose the batch.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

func checkURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("the sink's URL must begin with https:// and name a host")
	}
	if u.User != nil {
		return errors.New("the sink's URL must not hold a user or password; put a bearer token in token_file")
	}
	if address, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "http" && !address.IsLoopback() && u.Hostname() != "localhost" {
		return errors.New("the sink's URL must use https, unless the sink is on this machine's loopback")
	}
	return nil
}
