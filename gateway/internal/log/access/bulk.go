package access

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/sent"
)

// detail is the payload of an access record.
type detail struct {
	Token    string   `json:"token,omitempty"`
	Payloads []string `json:"payloads,omitempty"`
	Format   string   `json:"format,omitempty"`
	Filter   string   `json:"filter,omitempty"`
	// Content says of which decisions a scan also read the code, files and uploads.
	Content client.ContentScope `json:"content,omitempty"`
	// Candidate is the policy of a replay in the gateway.
	Candidate *client.Candidate `json:"candidate,omitempty"`

	// query is a payload of its own; see [View.recordScan].
	query []byte
}

// recordScan is [View.recordAccess] for a read of the records that match a filter. Tags and
// text to search for may be personal data, so a filter with either makes the record erasable.
func (v View) recordScan(ctx context.Context, leaf audit.Leaf, d detail, f audit.Filter) error {
	if f.Contains != "" || len(f.Tags) > 0 {
		d.query = []byte(f.Query().Encode())
	} else {
		d.Filter = f.Query().Encode()
	}
	return v.recordAccess(ctx, leaf, d)
}

func (v View) recordAccess(ctx context.Context, leaf audit.Leaf, d detail) error {
	leaf.Kind, leaf.Principal, leaf.Door, d.Token = audit.KindAccess, v.who.Name, v.door, v.who.Token
	payloads, err := ledger.Detail(d)
	if err == nil {
		payloads[audit.PayloadQuery] = d.query
		_, err = v.log.Ledger.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads})
	}
	return err
}

// InputsWithContent calls fn for each decision that matches, with its stored input and messages
// unless they were erased, and for those in a scope a [sent.Payload]. One record covers the whole scan. It ignores the filter's limit.
func (v View) InputsWithContent(ctx context.Context, f audit.Filter, which client.ContentScope, fn func(audit.Record) error) error {
	if err := requireRole(v.mayRead(audit.KindDecision, audit.PayloadInput), "auditor or admin"); err != nil {
		return err
	}
	d := detail{Payloads: []string{audit.PayloadInput, audit.PayloadMessages}, Content: which}
	return v.scanInputs(ctx, f, "", d, v.withContent(ctx, which, fn))
}

// FullInputs is [View.InputsWithContent] with the attestation predicates and the text of the content put back.
// An input that gains either is no longer the stored text, so it comes without its salt.
func (v View) FullInputs(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
	if err := requireRole(v.mayRead(audit.KindDecision, audit.PayloadInput), "auditor or admin"); err != nil {
		return err
	}
	predicates := predicate.NewCache(v.log.Ledger.Predicate)
	d := detail{Payloads: []string{audit.PayloadInput, audit.PayloadMessages}, Content: client.ContentListed}
	return v.scanInputs(ctx, f, "", d, func(record audit.Record) error {
		full, _, err := sent.RestoreJSON(ctx, record, v.log.Ledger.WritePayload)
		if err == nil {
			full, err = predicates.RestoreJSON(ctx, full)
		}
		if err != nil {
			return err
		}
		if !bytes.Equal(full, record.Payloads[audit.PayloadInput]) {
			record.Payloads[audit.PayloadInput] = full
			delete(record.Salts, audit.PayloadInput)
		}
		return fn(inputAndMessages(record))
	})
}

// scanInputs records a replay under the policy with this digest, if any, and then reads the decisions with all their payloads.
func (v View) scanInputs(ctx context.Context, f audit.Filter, digest string, d detail, fn func(audit.Record) error) error {
	f.Kind = audit.KindDecision
	if err := v.recordScan(ctx, audit.Leaf{Action: audit.ActionReplay, Policy: digest}, d, f); err != nil {
		return err
	}
	return v.log.Ledger.Scan(ctx, f, true, fn)
}

func inputAndMessages(record audit.Record) audit.Record {
	only := permissions{payloads: map[string][]string{audit.KindDecision: {audit.PayloadInput, audit.PayloadMessages, sent.Payload}}}
	return View{permissions: only}.withhold(record)
}

// withContent has fn called with a decision's input and messages and, if which says so, its [sent.Payload].
func (v View) withContent(ctx context.Context, which client.ContentScope, fn func(audit.Record) error) func(audit.Record) error {
	return func(record audit.Record) error {
		if err := sent.Attach(ctx, record, which, v.log.Ledger.WritePayload); err != nil {
			return err
		}
		return fn(inputAndMessages(record))
	}
}

// Export records an export, and then writes it. A refusal comes before the first byte.
func (v View) Export(ctx context.Context, w io.Writer, format string, f audit.Filter, progress audit.Progress) error {
	if err := requireRole(v.permissions.export, "auditor or admin"); err != nil {
		return err
	}
	job, err := export.Plan(format, f)
	if err != nil {
		return err
	}
	if err := v.recordScan(ctx, audit.Leaf{Action: audit.ActionExport}, detail{Format: job.Format}, f); err != nil {
		return err
	}
	return job.Write(ctx, w, v.log.Ledger.Reader, progress)
}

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
	if f.Contains != "" && !v.MayReadContent() {
		return client.ReplayReport{}, fmt.Errorf("%w: it cannot read code or output, so it cannot select by them", ErrForbidden)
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

// MayReadContent reports whether the caller may read the code and files of decisions.
func (s ReplaySource) MayReadContent() bool { return s.view.MayReadContent() }

// Inputs records the replay with the candidate's digest and source, and then is like [View.InputsWithContent].
func (s ReplaySource) Inputs(ctx context.Context, digest string, which client.ContentScope, fn func(audit.Record) error) error {
	return s.view.scanInputs(ctx, s.filter, digest, detail{Candidate: s.candidate, Content: which}, s.view.withContent(ctx, which, fn))
}
