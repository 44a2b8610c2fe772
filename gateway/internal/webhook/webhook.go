// Package webhook posts to an HTTP sink that the operator named.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	requestTimeout = 30 * time.Second
	maxBackoff     = time.Minute
)

// Sink is one URL, with its credentials.
type Sink struct {
	url, tokenFile string
	client         *http.Client
}

// Deliver calls next until ctx ends: at once if it has more, after interval if not, and after ever longer pauses while it fails.
func (s *Sink) Deliver(ctx context.Context, interval time.Duration, next func(context.Context) (more bool, err error)) {
	defer s.client.CloseIdleConnections()
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		switch more, err := next(ctx); {
		case err != nil:
			pause = min(max(2*pause, interval), maxBackoff)
		case more:
			pause = 0
		default:
			pause = interval
		}
	}
}

// Post sends a value as JSON, and returns nil if the sink accepted it.
func (s *Sink) Post(ctx context.Context, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	reply, err := s.Send(ctx, "application/json", body)
	if err == nil && reply.Status/100 != 2 {
		return fmt.Errorf("the sink answered %d", reply.Status)
	}
	return err
}

// Reply is a sink's answer, with the start of its body.
type Reply struct {
	Status int
	Body   []byte
}

// Send posts any body, and returns the answer whatever its status.
func (s *Sink) Send(ctx context.Context, mediaType string, body []byte) (Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set("Content-Type", mediaType)
	if s.tokenFile != "" {
		token, err := textfile.ReadToken(s.tokenFile)
		if err != nil {
			return Reply{}, fmt.Errorf("cannot read the sink's token: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return Reply{}, cmp.Or(errors.Unwrap(err), err) // without the *url.Error, which quotes the URL, whose path may be a secret
	}
	defer response.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status is the answer, and a caller that needs the body checks it
	return Reply{Status: response.StatusCode, Body: start}, nil
}

// New contacts nothing. tokenFile, if set, holds a bearer token, and is read for each POST, so it can be replaced.
// caFile, if set, holds the only CA certificates that are trusted for the sink.
func New(sinkURL, tokenFile, caFile string) (*Sink, error) {
	if err := checkURL(sinkURL); err != nil {
		return nil, err
	}
	if tokenFile != "" {
		if _, err := textfile.ReadToken(tokenFile); err != nil {
			return nil, fmt.Errorf("cannot read the sink's token: %w", err)
		}
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		var err error
		if settings.RootCAs, err = textfile.ReadCertPool(caFile); err != nil {
			return nil, fmt.Errorf("cannot read the sink's CA certificates: %w", err)
		}
	}
	return &Sink{url: sinkURL, tokenFile: tokenFile, client: &http.Client{
		Transport: &http.Transport{TLSClientConfig: settings, Proxy: http.ProxyFromEnvironment, IdleConnTimeout: requestTimeout},
		Timeout:   requestTimeout,
		// Following one would turn the POST into a GET, whose success would lose the body.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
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
