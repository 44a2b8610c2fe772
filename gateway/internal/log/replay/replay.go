// Package replay decides recorded requests again: in this process, or for a caller who may not read them, in a bounded worker.
package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"runtime"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/policies"
)

// replayRevisions is how many compiled revisions a replay keeps. Records come in order, so few are needed.
const replayRevisions = 4

// Options says what to replay.
type Options struct {
	// Candidate is a policy folder. With none, each record is decided under its own revision.
	Candidate string
	Filter    audit.Filter
	// Progress, if not nil, is told of each record, and of how much of the log has been passed, from 0 to 1.
	Progress func(records int, fraction float64)
}

// Run decides recorded inputs again, each as of its own time, newest first. Its
// memory does not grow with their number.
func Run(ctx context.Context, history History, o Options) (report client.ReplayReport, err error) {
	r := replayer{history: history, workers: 4 * runtime.GOMAXPROCS(0)}
	if o.Candidate != "" {
		if r.candidate, err = policies.Load(o.Candidate); err != nil {
			return report, err
		}
	}
	return r.run(ctx, o)
}

// InGateway is [Run] for a caller who may not read inputs. It sends the candidate to the gateway, and reports no progress.
func InGateway(ctx context.Context, remote *client.Client, o Options) (client.ReplayReport, error) {
	var request client.ReplayRequest
	if o.Candidate != "" {
		files, err := policies.ReadFiles(o.Candidate)
		if err != nil {
			return client.ReplayReport{}, err
		}
		request.Candidate = &client.Candidate{Files: files}
	}
	return remote.AuditReplay(ctx, o.Filter, request)
}

type replayer struct {
	history   History
	candidate *policies.Revision
	workers   int
	// confidential keeps out of the report all that policy could have copied from an input.
	confidential bool
}

// replayPolicy is a revision under which decisions are replayed.
type replayPolicy struct {
	*policies.Revision
	// fixedRules is nil unless the replay is confidential.
	fixedRules map[string]bool
}

func (r replayer) run(ctx context.Context, o Options) (client.ReplayReport, error) {
	builder := newReportBuilder()
	revisionFor, err := r.revisions(builder)
	if err != nil {
		return client.ReplayReport{}, err
	}
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(r.workers)
	predicates := predicate.NewCache(r.history.AuditPredicate)
	var seen int
	var newest int64
	o.Filter.Oldest = false
	err = r.history.AuditStoredInputs(working, o.Filter, func(record audit.Record) error {
		seen, newest = seen+1, max(newest, record.Index)
		if o.Progress != nil {
			o.Progress(seen, 1-float64(max(record.Index, 0))/float64(max(newest, 1)))
		}
		if record.Erased {
			builder.erased()
			return nil
		}
		revision, err := revisionFor(working, record.Leaf.Policy)
		if err != nil {
			return err
		}
		in, err := FullInput(working, predicates, record)
		if err != nil {
			return err
		}
		workers.Go(func() error { return replayOne(working, revision, record, in, builder) })
		return working.Err()
	})
	if failure := workers.Wait(); failure != nil {
		err = failure
	}
	report := builder.finish()
	if extra := len(report.Differences) - maxReportedChanges; r.confidential && extra > 0 {
		report.Differences, report.Omitted = report.Differences[:maxReportedChanges], extra
	}
	return report, err
}

// revisions returns the function that gives the policy for a record, by the digest of its own.
func (r replayer) revisions(builder *reportBuilder) (func(context.Context, string) (replayPolicy, error), error) {
	prepare := func(revision *policies.Revision) replayPolicy {
		if r.confidential {
			return replayPolicy{revision, revision.FixedRuleIDs()}
		}
		return replayPolicy{Revision: revision}
	}
	if r.candidate != nil {
		builder.report.Candidate = r.candidate.Digest()
		policy := prepare(r.candidate)
		return func(context.Context, string) (replayPolicy, error) { return policy, nil }, nil
	}
	recent, err := lru.New[string, replayPolicy](replayRevisions)
	return func(ctx context.Context, digest string) (replayPolicy, error) {
		if policy, found := recent.Get(digest); found {
			return policy, nil
		}
		revision, err := RecordedRevision(ctx, r.history, digest)
		if err != nil {
			return replayPolicy{}, err
		}
		policy := prepare(revision)
		recent.Add(digest, policy)
		return policy, nil
	}, err
}

func replayOne(ctx context.Context, revision replayPolicy, record audit.Record, in *policies.Input, builder *reportBuilder) error {
	// Evaluation replaces the spec's slices and writes into none, so this stays as it was recorded.
	recordedSpec := in.Spec
	verdict, failure := revision.Evaluate(ctx, in)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(failure, policies.ErrOverloaded) {
		return failure
	}
	messages, err := json.Marshal(verdict)
	if err != nil {
		return err
	}
	if failure != nil && revision.fixedRules != nil {
		failure = fmt.Errorf(`decision %s; the error may quote its input, so ask an auditor to run "sallyport policy eval" on it`, record.Leaf.ID)
	} else if failure != nil {
		failure = fmt.Errorf("decision %s: %w", record.Leaf.ID, failure)
	}
	builder.add(replayed{
		leaf: record.Leaf, verdict: verdict, failure: failure, fixedRules: revision.fixedRules,
		sameSpec:     reflect.DeepEqual(recordedSpec, in.Spec),
		sameMessages: bytes.Equal(bytes.TrimSpace(record.Payloads[audit.PayloadMessages]), messages),
	})
	return nil
}
