package access

import (
	"context"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
)

// MaxReplayTime bounds one replay in the gateway, and the wait for its turn.
const MaxReplayTime = 5 * time.Minute

// Replayer decides recorded inputs again for a caller who may not read them.
// Neither its report nor a problem that it returns may quote an input.
type Replayer interface {
	Replay(ctx context.Context, source ReplaySource, candidate *client.Candidate) (client.ReplayReport, error)
}

// Replay runs a replay in the gateway, and records who asked and with which candidate.
func (v View) Replay(ctx context.Context, f audit.Filter, candidate *client.Candidate) (client.ReplayReport, error) {
	if err := requireRole(v.permissions.replay, readerRoles); err != nil {
		return client.ReplayReport{}, err
	}
	end, err := v.log.Limits.beginReplay(ctx, v.who, v.log.Ledger.Now(), MaxReplayTime)
	if err != nil {
		return client.ReplayReport{}, err
	}
	defer end()
	f.Kind, f.Oldest = audit.KindDecision, false
	source := ReplaySource{Revision: v.log.Ledger.Revision, Predicate: v.log.Ledger.Predicate, view: v, filter: f, candidate: candidate}
	return v.log.Replayer.Replay(ctx, source, candidate)
}

// ReplaySource gives a [Replayer] the decisions of one replay.
type ReplaySource struct {
	// These return a stored policy revision and an attestation predicate. They record nothing.
	Revision, Predicate func(ctx context.Context, digest string) ([]byte, error)

	view      View
	filter    audit.Filter
	candidate *client.Candidate
}

// Exceeds reports whether there are more than limit decisions. It reads no payload.
func (s ReplaySource) Exceeds(ctx context.Context, limit int) (bool, error) {
	errExceeds := errors.New("too many")
	err := s.view.log.Ledger.Scan(ctx, s.filter, false, func(audit.Record) error {
		if limit--; limit < 0 {
			return errExceeds
		}
		return nil
	})
	if errors.Is(err, errExceeds) {
		return true, nil
	}
	return false, err
}

// Inputs records the replay with the candidate's digest and source, and then is like [View.Inputs].
func (s ReplaySource) Inputs(ctx context.Context, digest string, fn func(audit.Record) error) error {
	return s.view.scanInputs(ctx, s.filter, digest, detail{Candidate: s.candidate}, fn)
}
