// Package forward sends the log's leaves and checkpoints to an HTTP sink.
//
// Its position in the log is saved only after the sink has accepted a batch, so a
// dead sink or a crash means lag or a repeat, and never loss. It sends no
// payloads, because they could not be erased there, and it never delays an append.
package forward

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	batchVersion = 1
	batchRecords = 500
	maxBackoff   = time.Minute
)

// Batch is the body of one POST.
type Batch struct {
	Version int            `json:"version"`
	Origin  string         `json:"origin"`
	Records []audit.Record `json:"records"`
	// Checkpoint covers these records, and may cover later ones.
	Checkpoint string `json:"checkpoint"`
}

// Options configure a Forwarder.
type Options struct {
	URL string
	// TokenFile, if set, holds a bearer token. It is read for each batch, so it can be replaced.
	TokenFile string
	// CAFile, if set, holds the only CA certificates that are trusted for the sink.
	CAFile string
	// Interval is the pause when there is nothing to send; a second by default.
	Interval time.Duration
	Log      *slog.Logger
}

// Forwarder sends one log to one sink.
type Forwarder struct {
	ledger  *ledger.Ledger
	o       Options
	client  *http.Client
	cursor  string
	failing atomic.Bool
}

// New checks the options and contacts nothing. A sink at a new URL is sent the log from its start.
func New(l *ledger.Ledger, o Options) (*Forwarder, error) {
	client, err := newClient(o)
	if err != nil {
		return nil, err
	}
	o.Interval, o.Log = cmp.Or(o.Interval, time.Second), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Forwarder{ledger: l, o: o, client: client, cursor: fmt.Sprintf("forward %x", sha256.Sum256([]byte(o.URL)))}, nil
}

// Name is the same for all forwarders to one sink, and does not show its URL.
func (f *Forwarder) Name() string { return f.cursor }

// Status says how far behind the sink is.
func (f *Forwarder) Status(ctx context.Context) (audit.Forwarding, error) {
	sent, err := f.ledger.Store().Cursor(ctx, f.cursor)
	if err != nil {
		return audit.Forwarding{}, err
	}
	head, err := f.ledger.Checkpoint(ctx)
	return audit.Forwarding{Lag: head.Size - sent, Failing: f.failing.Load()}, err
}

// Run forwards until ctx ends.
func (f *Forwarder) Run(ctx context.Context) {
	defer f.client.CloseIdleConnections()
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		more, err := f.sendNext(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			pause = min(max(2*pause, f.o.Interval), maxBackoff)
			f.o.Log.Warn("cannot forward the audit log; nothing is lost", "error", err, "retry_in", pause)
		case more:
			pause = 0
		default:
			pause = f.o.Interval
		}
		f.failing.Store(err != nil)
	}
}

func (f *Forwarder) sendNext(ctx context.Context) (more bool, err error) {
	sent, err := f.ledger.Store().Cursor(ctx, f.cursor)
	if err != nil {
		return false, err
	}
	page, err := f.ledger.List(ctx, audit.Filter{Oldest: true, Cursor: strconv.FormatInt(sent, 10), Limit: batchRecords})
	if err != nil || len(page.Records) == 0 {
		return false, err
	}
	head, err := f.ledger.Checkpoint(ctx)
	if err != nil {
		return false, err
	}
	if err := f.post(ctx, Batch{Version: batchVersion, Origin: head.Origin, Records: page.Records, Checkpoint: string(head.Note)}); err != nil {
		return false, err
	}
	// After a crash here, the batch is sent again.
	return page.Next != "", f.ledger.SetCursor(ctx, f.cursor, page.Records[len(page.Records)-1].Index+1)
}

func (f *Forwarder) post(ctx context.Context, batch Batch) error {
	body, err := json.Marshal(batch)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, f.o.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if f.o.TokenFile != "" {
		token, err := textfile.ReadToken(f.o.TokenFile)
		if err != nil {
			return fmt.Errorf("cannot read the sink's token: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := f.client.Do(request)
	if err != nil {
		return cmp.Or(errors.Unwrap(err), err) // without the *url.Error, which quotes the URL, whose path may be a secret
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is kept
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the sink answered %d", response.StatusCode)
	}
	return nil
}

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
