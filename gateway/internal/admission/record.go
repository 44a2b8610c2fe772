package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/runner"
)

// record commits a decision. If the commit fails it may still have persisted:
// the log then has an allow that never ran, and gives it that outcome.
func (g *Gate) record(ctx context.Context, r *evaluation) (decision.Decision, error) {
	start := time.Now()
	entry := ledger.Entry{Leaf: r.leaf(audit.KindDecision, r.revision, r.verdict), Changes: r.changes}
	entry.Leaf.ID, entry.Leaf.Time, entry.Leaf.Executes = r.id, r.at, r.executes()
	// A preview that is recorded is the denial of a real attempt.
	entry.Leaf.DryRun = r.req.dryRun && !r.req.preview
	if r.req.in != nil {
		entry.Leaf.Parent = r.req.in.ID
	} else if r.req.resumes != nil {
		entry.Leaf.Parent = r.req.resumes.ID
	}
	if r.executes() {
		entry.IdempotencyKey = r.who.IdempotencyKey
		entry.Charges = r.runCharges
	}
	if r.approval != nil {
		entry.Leaf.Approval = r.approval.ID
	}
	if to := g.options.SealTo; to != nil && len(r.req.Env) > 0 {
		sealed, err := sealVariables(r.req.Env, to)
		if err != nil {
			return decision.Decision{}, fmt.Errorf("sealing the values of variables: %w", err)
		}
		entry.Payloads = map[string][]byte{audit.PayloadSealed: sealed}
	}
	entry.Leaf.Partial = r.partial(entry.Payloads != nil)
	input, err := g.storePredicates(ctx, r.input)
	if err != nil {
		return decision.Decision{}, err
	}
	input.Content = content.Stored(input.Content)
	receipt, err := g.append(ctx, entry, r.payloads(&input))
	if err != nil {
		return decision.Decision{}, err
	}
	g.options.Metrics.Stage(metrics.StageRecord, start)
	r.recorded = entry.Leaf
	g.count(entry.Leaf)
	if r.shadow != nil {
		g.compareShadow(r)
	}
	r.input.Content = nil // a grant can outlive the request's share of memory
	return r.decision(receipt), nil
}

// storePredicates stores each predicate once, and returns the input with only their digests.
func (g *Gate) storePredicates(ctx context.Context, input policies.Input) (policies.Input, error) {
	input.Image.Attestations = slices.Clone(input.Image.Attestations)
	for i, a := range input.Image.Attestations {
		if a.PredicateSHA256 == "" || g.options.Storage == nil {
			continue
		}
		if err := g.options.Storage.StorePredicate(ctx, a.PredicateSHA256, func() ([]byte, error) { return json.Marshal(a.Predicate) }); err != nil {
			g.options.Metrics.LogFailures.Inc()
			return input, err
		}
		input.Image.Attestations[i].Predicate = nil
	}
	return input, nil
}

// append writes one record, with more payloads. One that is not bytes is stored as JSON.
func (g *Gate) append(ctx context.Context, entry ledger.Entry, payloads map[string]any) (audit.Receipt, error) {
	if entry.Payloads == nil {
		entry.Payloads = make(map[string][]byte, len(payloads))
	}
	for name, payload := range payloads {
		data, isBytes := payload.([]byte)
		if !isBytes {
			var err error
			if data, err = wire.Marshal(payload); err != nil {
				return audit.Receipt{}, fmt.Errorf("encoding the %s payload: %w", name, err)
			}
		}
		entry.Payloads[name] = data
	}
	receipt, err := g.options.Log.Append(context.WithoutCancel(ctx), entry)
	if err != nil && !errors.Is(err, ledger.ErrDuplicateKey) && !errors.Is(err, ledger.ErrErased) && !errors.Is(err, ledger.ErrConflict) {
		g.options.Metrics.LogFailures.Inc()
	}
	return receipt, err
}

func (r *evaluation) leaf(kind string, revision *policies.Revision, verdict policies.Verdict) audit.Leaf {
	leaf := audit.Leaf{
		Kind: kind, Principal: r.who.Name, Door: r.who.Door, Action: r.req.action, Verdict: audit.VerdictDeny,
		Asked: verdict.Asked(), Rules: verdict.Rules(), Warnings: policies.RuleIDs(verdict.Warnings), Exceptions: decision.ExceptionIDs(verdict),
		Policy: revision.Digest(), Image: r.input.Image.Manifest,
	}
	if verdict.Allow {
		leaf.Verdict = audit.VerdictAllow
	}
	return leaf
}

// partial names what the decision's record leaves out.
func (r *evaluation) partial(sealed bool) (names []string) {
	if sealed {
		names = append(names, audit.PartialSealed)
	} else if len(r.req.Env) > 0 {
		names = append(names, audit.PartialEnv)
	}
	if upload := r.req.upload; r.req.action == policies.ActionPut && r.req.transfer.Operation == "" && (!r.executes() || upload != nil && upload.digestOnly) {
		names = append(names, audit.PartialUpload)
	}
	if (r.req.connection != nil || r.req.forward != nil) && r.executes() {
		names = append(names, audit.PartialNetwork)
	}
	if sent := r.req.http; sent != nil && len(sent.Secrets) > 0 && r.executes() {
		names = append(names, audit.PartialSecret)
	}
	return names
}

func (r *evaluation) payloads(input *policies.Input) map[string]any {
	payloads := map[string]any{audit.PayloadInput: input, audit.PayloadMessages: &r.verdict, audit.PayloadCaller: r.who.Payload()}
	if len(r.req.Env) > 0 {
		payloads[audit.PayloadEnv] = commitVariables(r.req.Env)
	}
	if upload := r.req.upload; upload != nil {
		payloads[audit.PayloadDetail] = uploadDetail{SizeBytes: upload.size, SHA256: upload.sha256}
	}
	if len(r.req.Script) > 0 {
		payloads[audit.PayloadCode] = r.req.Script
	}
	if len(r.req.Stdin) > 0 || len(r.req.Files) > 0 || len(r.uploaded) > 0 {
		files := r.uploaded
		for _, file := range r.req.Facts.Program.Files {
			files = append(files, runner.Collected{Path: file.Path, Content: r.req.Files[file.Path]})
		}
		payloads[audit.PayloadFiles] = wire.NewSent(r.req.Stdin, files)
	}
	return payloads
}

func (r *evaluation) decision(receipt audit.Receipt) decision.Decision {
	image, requested := r.input.Image, r.req.Facts
	return decision.Decision{
		Verdict: r.verdict, ID: r.id, Action: r.req.action, Policy: r.revision.Digest(), Receipt: receipt.String(),
		Image:      policies.Image{Repository: image.Repository, Index: image.Index, Manifest: image.Manifest, Config: image.Config},
		Requested:  policies.Request{Limits: requested.Limits, Container: requested.Container},
		RetryAfter: r.secondsUntilRoom(), Approval: r.approval, Tags: r.who.Tags,
	}
}

func (g *Gate) count(leaf audit.Leaf) {
	m := g.options.Metrics
	m.Decisions.WithLabelValues(leaf.Door, leaf.Action, leaf.Verdict).Inc()
	effect := "deny"
	if leaf.Asked {
		effect = "ask"
	}
	for _, rule := range leaf.Rules {
		m.Violations.WithLabelValues(rule, effect).Inc()
	}
	for _, rule := range leaf.Warnings {
		m.Violations.WithLabelValues(rule, "warn").Inc()
	}
}
