// Package replay decides recorded requests again. It does so in this process or, for a caller who may
// not read the inputs, in a worker process with limits on memory and time.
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
	"github.com/sallyport-dev/sallyport/policies/site"
)

// replayRevisions is how many compiled revisions a replay keeps. Records come in order, so few are needed.
const replayRevisions = 4

// Options says what to replay.
type Options struct {
	// Candidate is a policy folder. With none, each record is decided under its own revision.
	Candidate string
	Filter    audit.Filter
	// Progress, if not nil, is called for each record, with the fraction of the log that has been read.
	Progress func(records int, fraction float64)
}

// Run decides recorded inputs again, each as of its own time, newest first. Its
// memory does not grow with their number.
func Run(ctx context.Context, history History, o Options) (report client.ReplayReport, err error) {
	r := replayer{history: history, workers: 4 * runtime.GOMAXPROCS(0)}
	if o.Candidate != "" {
		if r.candidate, err = site.Load(o.Candidate); err != nil {
			return report, err
		}
	}
	return r.run(ctx, o)
}

// InGateway is [Run] for a caller who may not read inputs. It sends the candidate to the gateway, and reports no progress.
func InGateway(ctx context.Context, remote *client.Client, o Options) (client.ReplayReport, error) {
	var request client.ReplayRequest
	if o.Candidate != "" {
		files, err := site.Read(o.Candidate)
		if err != nil {
			return client.ReplayReport{}, err
		}
		request.Candidate = &client.Candidate{Files: files.WithoutTests()}
	}
	return remote.AuditReplay(ctx, o.Filter, request)
}

type replayer struct {
	history   History
	candidate *policies.Revision
	workers   int
	// confidential leaves out of the report anything that a rule could have copied from an input.
	confidential bool
	// hidesText keeps the text and the digests of content from the candidate.
	hidesText bool
}

// replayPolicy is a revision under which decisions are replayed.
type replayPolicy struct {
	*policies.Revision
	// fixedRules is nil unless the replay is confidential.
	fixedRules map[string]bool
}

func (r replayer) run(ctx context.Context, o Options) (client.ReplayReport, error) {
	builder := &reportBuilder{groups: map[groupKey]client.Difference{}}
	revisions, _ := lru.New[string, replayPolicy](replayRevisions) // fails only for a size below 1
	workers, working := errgroup.WithContext(ctx)
	workers.SetLimit(r.workers)
	predicates := predicate.NewCache(r.history.AuditPredicate)
	var seen, erased int
	var newest int64
	o.Filter.Oldest = false
	err := r.history.AuditInputsWithContent(working, o.Filter, contentScope(r.candidate != nil, r.candidate.ContentReads()), func(record audit.Record) error {
		seen, newest = seen+1, max(newest, record.Index)
		if o.Progress != nil {
			o.Progress(seen, 1-float64(max(record.Index, 0))/float64(max(newest, 1)))
		}
		if record.Erased {
			erased++
			return nil
		}
		revision, err := r.policyFor(working, record, revisions)
		if err != nil {
			return err
		}
		in, err := FullInput(working, predicates, record)
		if err != nil {
			return err
		}
		workers.Go(func() error {
			if complete, err := r.completeContent(record, in, revision.Revision); !complete {
				builder.addWithoutContent()
				return err
			}
			return replayOne(working, revision, record, in, builder)
		})
		return working.Err()
	})
	if failure := workers.Wait(); failure != nil {
		err = failure
	}
	report := builder.finish()
	report.Erased = erased
	if r.candidate != nil {
		report.Candidate = r.candidate.Digest()
	}
	if extra := len(report.Differences) - maxReportedChanges; r.confidential && extra > 0 {
		report.Differences, report.Omitted = report.Differences[:maxReportedChanges], extra
	}
	return report, err
}

// policyFor returns the candidate if there is one, and otherwise the record's own revision.
func (r replayer) policyFor(ctx context.Context, record audit.Record, cache *lru.Cache[string, replayPolicy]) (policy replayPolicy, err error) {
	digest := record.Leaf.Policy
	if r.candidate != nil {
		digest = r.candidate.Digest()
	}
	if cached, found := cache.Get(digest); found {
		return cached, nil
	}
	if policy.Revision = r.candidate; r.candidate == nil {
		if policy.Revision, err = RecordedRevision(ctx, r.history, digest); err != nil {
			return policy, err
		}
	}
	if r.confidential {
		policy.fixedRules = policy.FixedRuleIDs()
	}
	cache.Add(digest, policy)
	return policy, nil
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
