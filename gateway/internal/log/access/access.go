// Package access is the log as a caller may see it. REST, the console and the
// command line all read through it.
//
// Each role sees only what roles.go lists. A record that a caller may not see looks like one that does
// not exist. No payload is returned before the access record for that read is durable.
package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
)

// ErrForbidden means that the caller's role does not allow the request.
var ErrForbidden = errors.New("your role does not allow this")

// Log is a ledger with the settings that its state reports.
type Log struct {
	Ledger    *ledger.Ledger
	Retention time.Duration
	// Forwarding is nil when no sink is configured.
	Forwarding func(context.Context) (audit.Forwarding, error)
	// Witnessing is nil when no witness is configured.
	Witnessing func(context.Context) (audit.Witnessing, error)
	// Limits and Replayer are set in a gateway that serves.
	Limits   *Limits
	Replayer Replayer
}

// View is the log for one caller.
type View struct {
	log         Log
	who         auth.Principal
	door        string
	permissions permissions
}

// As returns the view of a caller who came through a door, such as "rest" or "console".
func (l Log) As(who auth.Principal, door string) View {
	return View{log: l, who: who, door: door, permissions: permissionsOf(who.Role)}
}

func requireRole(allowed bool, roles string) error {
	if !allowed {
		return fmt.Errorf("%w; it needs a token with the role %s", ErrForbidden, roles)
	}
	return nil
}

const readerRoles = "author, auditor or admin"

// Lookup returns a record without its payloads, or [ledger.ErrNotFound]. It records nothing.
func (v View) Lookup(ctx context.Context, id string) (audit.Record, error) {
	record, err := v.log.Ledger.Lookup(ctx, id)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && !v.maySee(record.Leaf) {
		return audit.Record{}, fmt.Errorf("%w: %.64q", ledger.ErrNotFound, id)
	} else if err != nil {
		return audit.Record{}, err
	}
	records := []audit.Record{record}
	err = v.log.Ledger.AddOutcomes(ctx, records)
	return records[0], err
}

// Read returns a record with the payloads that the caller may read, and records that it did.
func (v View) Read(ctx context.Context, id string) (audit.Record, error) {
	withoutPayloads, err := v.Lookup(ctx, id)
	if err != nil {
		return audit.Record{}, err
	}
	record, err := v.log.Ledger.Get(ctx, id)
	if err != nil {
		return audit.Record{}, err
	}
	record.Outcome = withoutPayloads.Outcome
	if record = v.withhold(record); len(record.Payloads) > 0 {
		err = v.recordAccess(ctx, audit.Leaf{Action: audit.ActionRead, Parent: id}, detail{Payloads: slices.Sorted(maps.Keys(record.Payloads))})
	}
	if err != nil {
		return audit.Record{}, err
	}
	return record, nil
}

// Prove returns a record's receipt under the latest checkpoint.
func (v View) Prove(ctx context.Context, id string) (audit.Receipt, error) {
	if _, err := v.Lookup(ctx, id); err != nil {
		return audit.Receipt{}, err
	}
	return v.log.Ledger.Prove(ctx, id)
}

// Revision returns a stored policy revision, and records that it was read.
func (v View) Revision(ctx context.Context, digest string) ([]byte, error) {
	if err := requireRole(v.mayRead(audit.KindPolicy, audit.PayloadRevision), readerRoles); err != nil {
		return nil, err
	}
	revision, err := v.log.Ledger.Revision(ctx, digest)
	if err == nil {
		err = v.recordAccess(ctx, audit.Leaf{Action: audit.ActionRead, Policy: digest}, detail{Payloads: []string{audit.PayloadRevision}})
	}
	if err != nil {
		return nil, err
	}
	return revision, nil
}

// Overview counts the decisions of a period, in the given number of buckets.
func (v View) Overview(ctx context.Context, since, until time.Time, buckets int) (audit.Overview, error) {
	if err := requireRole(v.permissions.overview, readerRoles); err != nil {
		return audit.Overview{}, err
	}
	return v.log.Ledger.Overview(ctx, since, until, buckets)
}

// State describes the log as it is now.
func (v View) State(ctx context.Context) (audit.State, error) {
	if err := requireRole(v.permissions.overview, readerRoles); err != nil {
		return audit.State{}, err
	}
	state, err := v.log.Ledger.State(ctx)
	state.RetentionMS = v.log.Retention.Milliseconds()
	if err == nil && v.log.Forwarding != nil {
		state.Forwarding = new(audit.Forwarding)
		*state.Forwarding, err = v.log.Forwarding(ctx)
	}
	if err == nil && v.log.Witnessing != nil {
		state.Witnessing = new(audit.Witnessing)
		*state.Witnessing, err = v.log.Witnessing(ctx)
	}
	return state, err
}

// Checkpoint returns the latest checkpoint. Every caller may have it: each receipt holds one.
func (v View) Checkpoint(ctx context.Context) (audit.Checkpoint, error) {
	return v.log.Ledger.Checkpoint(ctx)
}

// Erase erases a decision's payloads; see [ledger.Ledger.Erase].
func (v View) Erase(ctx context.Context, id, reason string) (audit.Erasure, error) {
	if err := requireRole(v.permissions.erase, "admin"); err != nil {
		return audit.Erasure{}, err
	}
	return v.log.Ledger.Erase(ctx, id, ledger.EraseOptions{By: v.who.Name, Door: v.door, Reason: reason})
}

// WritePayload records the read, and then writes a payload's raw bytes; see [ledger.Reader.WritePayload].
func (v View) WritePayload(ctx context.Context, w io.Writer, id, name string) error {
	record, err := v.Lookup(ctx, id)
	if err != nil {
		return err
	}
	if !v.mayRead(record.Leaf.Kind, name) {
		return fmt.Errorf("%w: it cannot read the payload %.32q of a record of the kind %s", ErrForbidden, name, record.Leaf.Kind)
	}
	// The name is the caller's text, and an access record can never be erased.
	if !slices.Contains(payloadNames, name) {
		return fmt.Errorf("%w: %.32q is not one of %s", ledger.ErrNoPayload, name, strings.Join(payloadNames, ", "))
	}
	if err := v.recordAccess(ctx, audit.Leaf{Action: audit.ActionRead, Parent: id}, detail{Payloads: []string{name}}); err != nil {
		return err
	}
	return v.log.Ledger.WritePayload(ctx, w, id, name)
}

var payloadNames = append(audit.ChunkedPayloads(),
	audit.PayloadCode, audit.PayloadFiles,
	audit.PayloadInput, audit.PayloadMessages, audit.PayloadOutput, audit.PayloadEnv, audit.PayloadSealed, audit.PayloadCaller, audit.PayloadQuery,
	audit.PayloadPredicate, audit.PayloadRevision, audit.PayloadDetail,
)

// Streams names the upload, download and standard streams of a decision or its outcome, or a disk record's changes,
// that have any bytes and that the caller may read. It records nothing.
func (v View) Streams(ctx context.Context, id string) ([]string, error) {
	record, err := v.Lookup(ctx, id)
	if err != nil {
		return nil, err
	}
	kind := record.Leaf.Kind
	if kind == audit.KindOutcome {
		id = record.Leaf.Parent
	}
	if kind != audit.KindDecision && kind != audit.KindOutcome && kind != audit.KindDisk || !v.mayRead(kind, audit.PayloadStdout) {
		return nil, nil
	}
	return v.log.Ledger.StreamNames(ctx, id)
}
