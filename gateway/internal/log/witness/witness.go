// Package witness has the log's checkpoints cosigned, by C2SP's tlog-witness protocol.
//
// A witness cosigns only a checkpoint that extends the last one that it saw, so the key's holder cannot rewrite
// what it has cosigned. It is sent sizes and hashes alone, in the background: an append never waits for it.
package witness

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/webhook"
)

// interval is the least time between two checkpoints. A log that does not grow sends none.
const interval = time.Second

// Witness is one witness of one log.
type Witness struct {
	ledger   *ledger.Ledger
	logger   *slog.Logger
	endpoint *webhook.Sink
	key      string
	verifier note.Verifier
	problem  atomic.Value
}

// New contacts nothing. url is what comes before /add-checkpoint, and caFile is as for [webhook.New].
func New(l *ledger.Ledger, url, key, caFile string, logger *slog.Logger) (*Witness, error) {
	verifier, err := cosignature.NewVerifierForCosignatureV1(key)
	if err != nil {
		return nil, err
	}
	endpoint, err := webhook.New(strings.TrimSuffix(strings.TrimRight(url, "/"), "/add-checkpoint")+"/add-checkpoint", "", caFile)
	return &Witness{ledger: l, logger: logger, endpoint: endpoint, key: key, verifier: verifier}, err
}

// Name is that of the witness's key.
func (w *Witness) Name() string { return w.verifier.Name() }

// Run keeps the witness up to date until ctx ends.
func (w *Witness) Run(ctx context.Context) {
	w.endpoint.Deliver(ctx, interval, func(ctx context.Context) (bool, error) {
		err := w.Update(ctx)
		if err != nil && ctx.Err() == nil {
			w.logger.Warn("a witness has not cosigned the log", "witness", w.Name(), "error", err)
		}
		return false, err
	})
}

// Update has the latest checkpoint cosigned, and keeps the cosignature.
func (w *Witness) Update(ctx context.Context) (err error) {
	defer func() {
		if w.problem.Store(""); err != nil {
			w.problem.Store(err.Error())
		}
	}()
	kept, err := w.ledger.Cosigned(ctx)
	if err != nil {
		return err
	}
	head, err := w.ledger.Checkpoint(ctx)
	if err != nil {
		return err
	}
	var old int64
	if last := kept[w.key]; last.Origin == head.Origin {
		if old = last.Size; old == head.Size && last.Root == head.Root {
			return nil
		}
	}
	reply, err := w.send(ctx, old, head)
	if err == nil && reply.Status == http.StatusConflict {
		// The witness has seen another size, as after a crash between its answer and our commit.
		if seen, malformed := strconv.ParseInt(strings.TrimSpace(string(reply.Body)), 10, 64); malformed == nil && seen >= 0 && seen != old {
			reply, err = w.send(ctx, seen, head)
		}
	}
	if err != nil {
		return err
	}
	if reply.Status != http.StatusOK {
		return refusal(reply.Status)
	}
	return w.keep(ctx, head, reply.Body)
}

func (w *Witness) send(ctx context.Context, old int64, head audit.Checkpoint) (webhook.Reply, error) {
	if old > head.Size {
		return webhook.Reply{}, fmt.Errorf("it has cosigned %d records, and the log has %d: the log was shortened or replaced", old, head.Size)
	}
	proof, err := w.ledger.ProveGrowth(ctx, old, head.Size)
	if err != nil {
		return webhook.Reply{}, err
	}
	body := fmt.Appendf(nil, "old %d\n", old)
	for _, hash := range proof {
		body = append(base64.StdEncoding.AppendEncode(body, hash[:]), '\n')
	}
	return w.endpoint.Send(ctx, "text/plain", slices.Concat(body, []byte("\n"), head.Note))
}

func refusal(status int) error {
	switch status {
	case http.StatusNotFound:
		return errors.New("it does not know this log; its operator must add the origin and the key in keys/log.pub, also after a restore")
	case http.StatusForbidden:
		return errors.New("it does not know this log's key; its operator must add the key in keys/log.pub, also after a rotation")
	case http.StatusConflict, http.StatusUnprocessableEntity:
		return errors.New("it has cosigned a history that this log does not extend: the log was rewritten, or runs in two places")
	}
	return fmt.Errorf("it answered %d", status)
}

// keep stores the one line of an answer that is a valid cosignature by the configured key.
func (w *Witness) keep(ctx context.Context, head audit.Checkpoint, answer []byte) error {
	for line := range bytes.Lines(answer) {
		cosigned, err := audit.ParseCheckpoint(slices.Concat(head.Note, line))
		if err == nil && cosigned.Size == head.Size && cosigned.Root == head.Root && cosigned.CosignedBy(w.verifier).Records > 0 {
			return w.ledger.SetCosigned(ctx, w.key, cosigned.Note)
		}
	}
	return errors.New("its answer has no valid cosignature by the key in audit.witnesses")
}

// Status says how much of the log the witnesses have cosigned. Only the process that runs a witness knows its problem.
func Status(ctx context.Context, l *ledger.Ledger, witnesses []*Witness) (status audit.Witnessing, err error) {
	kept, err := l.Cosigned(ctx)
	if err != nil {
		return status, err
	}
	head, err := l.Checkpoint(ctx)
	status.Unwitnessed = head.Size
	for _, w := range witnesses {
		cosigned := kept[w.key].CosignedBy(w.verifier)
		if cosigned.Records > head.Size {
			cosigned = audit.Cosigned{} // the log was shortened since
		}
		problem, _ := w.problem.Load().(string)
		status.Witnesses = append(status.Witnesses, audit.WitnessStatus{Name: w.Name(), Lag: head.Size - cosigned.Records, Time: cosigned.Time, Problem: problem})
		status.Unwitnessed = min(status.Unwitnessed, head.Size-cosigned.Records)
	}
	return status, err
}
