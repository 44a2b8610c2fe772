// Package forward sends the log's leaves and checkpoints to an HTTP sink.
//
// Its position in the log is saved only after the sink has accepted a batch, so a
// dead sink or a crash means lag or a repeat, and never loss. It sends no
// payloads, because they could not be erased there, and it never delays an append.
package forward

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/webhook"
)

const (
	batchVersion = 1
	batchRecords = 500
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
	// TokenFile and CAFile are as for [webhook.New].
	TokenFile, CAFile string
	// Interval is the pause when there is nothing to send; a second by default.
	Interval time.Duration
	Log      *slog.Logger
}

// Forwarder sends one log to one sink.
type Forwarder struct {
	ledger  *ledger.Ledger
	o       Options
	sink    *webhook.Sink
	cursor  string
	failing atomic.Bool
}

// New checks the options and contacts nothing. A sink at a new URL is sent the log from its start.
func New(l *ledger.Ledger, o Options) (*Forwarder, error) {
	sink, err := webhook.New(o.URL, o.TokenFile, o.CAFile)
	if err != nil {
		return nil, err
	}
	o.Interval, o.Log = cmp.Or(o.Interval, time.Second), cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Forwarder{ledger: l, o: o, sink: sink, cursor: fmt.Sprintf("forward %x", sha256.Sum256([]byte(o.URL)))}, nil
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
	f.sink.Deliver(ctx, f.o.Interval, func(ctx context.Context) (more bool, err error) {
		if more, err = f.sendNext(ctx); err != nil && ctx.Err() == nil {
			f.o.Log.Warn("cannot forward the audit log; nothing is lost", "error", err)
		}
		f.failing.Store(err != nil)
		return more, err
	})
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
	if err := f.sink.Post(ctx, Batch{Version: batchVersion, Origin: head.Origin, Records: page.Records, Checkpoint: string(head.Note)}); err != nil {
		return false, err
	}
	// After a crash here, the batch is sent again.
	return page.Next != "", f.ledger.SetCursor(ctx, f.cursor, page.Records[len(page.Records)-1].Index+1)
}
