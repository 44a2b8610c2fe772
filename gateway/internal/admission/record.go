package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// Sent is the "files" payload of a decision.
type Sent struct {
	Stdin         string        `json:"stdin"`
	StdinEncoding string        `json:"stdin_encoding"`
	Files         []client.File `json:"files"`
}

// record makes a ruling durable. If the commit fails it may still have persisted:
// the log then holds an allow that never ran, which the next start closes as unknown.
func (g *Gate) record(ctx context.Context, r *ruling) (client.Decision, error) {
	start := time.Now()
	entry := ledger.Entry{Leaf: r.leaf(audit.KindDecision, r.revision, r.verdict)}
	entry.Leaf.ID, entry.Leaf.Time, entry.Leaf.Executes = r.id, r.at, r.executes()
	// A preview that is recorded is the denial of a real attempt.
	entry.Leaf.DryRun = r.req.DryRun && !r.req.Preview
	if r.req.In != nil {
		entry.Leaf.Parent = r.req.In.ID
	}
	if r.executes() {
		entry.Once = r.req.Once
	}
	receipt, err := g.append(ctx, entry, r.payloads())
	if err != nil {
		return client.Decision{}, err
	}
	g.options.Metrics.Stage(metrics.StageRecord, start)
	r.recorded = entry.Leaf
	g.count(entry.Leaf)
	if r.shadow != nil {
		g.compareShadow(r)
	}
	return r.decision(receipt), nil
}

// append writes one record. A payload that is not bytes is stored as JSON.
func (g *Gate) append(ctx context.Context, entry ledger.Entry, payloads map[string]any) (audit.Receipt, error) {
	entry.Payloads = make(map[string][]byte, len(payloads))
	for name, payload := range payloads {
		data, isBytes := payload.([]byte)
		if !isBytes {
			var err error
			if data, err = json.Marshal(payload); err != nil {
				return audit.Receipt{}, fmt.Errorf("encoding the %s payload: %w", name, err)
			}
		}
		entry.Payloads[name] = data
	}
	receipt, err := g.options.Log.Append(context.WithoutCancel(ctx), entry)
	if err != nil && !errors.Is(err, ledger.ErrRepeated) {
		g.options.Metrics.LogFailures.Inc()
	}
	return receipt, err
}

func (r *ruling) leaf(kind string, revision *policies.Revision, verdict policies.Verdict) audit.Leaf {
	leaf := audit.Leaf{
		Kind: kind, Principal: r.who.Name, Door: r.req.Door, Action: r.req.Action, Verdict: audit.VerdictDeny,
		Rules: ruleIDs(verdict.Violations), Warnings: ruleIDs(verdict.Warnings), Exceptions: exceptionIDs(verdict.Exceptions),
		Policy: revision.Digest(), Image: r.input.Image.Manifest,
	}
	if verdict.Allow {
		leaf.Verdict = audit.VerdictAllow
	}
	return leaf
}

func ruleIDs(violations []policies.Violation) []string {
	return distinct(violations, func(v policies.Violation) string { return v.Rule })
}

func exceptionIDs(exceptions []policies.Exception) []string {
	return distinct(exceptions, func(e policies.Exception) string { return e.ID })
}

func distinct[T any](items []T, id func(T) string) []string {
	ids := convert(items, id)
	slices.Sort(ids)
	return slices.Compact(ids)
}

// convert never returns nil, so that JSON shows an empty list.
func convert[From, To any](items []From, change func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = change(item)
	}
	return converted
}

func (r *ruling) payloads() map[string]any {
	payloads := map[string]any{audit.PayloadInput: &r.input, audit.PayloadMessages: &r.verdict}
	if len(r.req.Script) > 0 {
		payloads[audit.PayloadCode] = r.req.Script
	}
	if len(r.req.Stdin) > 0 || len(r.req.Files) > 0 {
		var sent Sent
		sent.Stdin, sent.StdinEncoding = client.Encode(r.req.Stdin)
		for _, file := range r.req.Facts.Program.Files {
			sent.Files = append(sent.Files, wireFile(file.Path, r.req.Files[file.Path]))
		}
		payloads[audit.PayloadFiles] = sent
	}
	return payloads
}

func wireFile(path string, content []byte) client.File {
	file := client.File{Path: path}
	file.Content, file.Encoding = client.Encode(content)
	return file
}

func (r *ruling) decision(receipt audit.Receipt) client.Decision {
	violation := func(v policies.Violation) client.Violation {
		return client.Violation{Rule: v.Rule, Field: v.Field, Message: v.Message, Hint: v.Hint}
	}
	image := r.input.Image
	decision := client.Decision{
		ID: r.id, Allow: r.verdict.Allow, Policy: r.revision.Digest(), Receipt: receipt.String(),
		Profile: r.verdict.Profile, ProfileReason: r.verdict.ProfileReason,
		Image:      client.Image{Repository: image.Repository, Manifest: image.Manifest, Config: image.Config},
		Violations: convert(r.verdict.Violations, violation),
		Warnings:   convert(r.verdict.Warnings, violation),
		Exceptions: exceptionIDs(r.verdict.Exceptions),
		Fix:        convert(r.verdict.Fix, func(op policies.PatchOp) client.PatchOp { return client.PatchOp(op) }),
	}
	if image.Index != "" {
		decision.Image.Index = &image.Index
	}
	return decision
}

func (g *Gate) count(leaf audit.Leaf) {
	m := g.options.Metrics
	m.Decisions.WithLabelValues(leaf.Door, leaf.Action, leaf.Verdict).Inc()
	for _, rule := range leaf.Rules {
		m.Violations.WithLabelValues(rule, "deny").Inc()
	}
	for _, rule := range leaf.Warnings {
		m.Violations.WithLabelValues(rule, "warn").Inc()
	}
}

// The most refusals of one principal that get a record each. Past that they are
// counted in the next record, so that a caller cannot fill the disk with nonsense.
const (
	refusalsPerSecond = 20
	refusalBurst      = 500
)

// Refuse records that a known caller's request was turned away before policy saw
// it, and returns what to tell the caller. Route must not hold a raw URL.
func (g *Gate) Refuse(ctx context.Context, who auth.Principal, door, route string, err error) *problem.Error {
	p := g.explain(err)
	if p.Decision != nil {
		if p.Cause != nil {
			g.options.Logger.Error("admitted work failed", "decision", p.Decision.ID, "code", p.Code, "error", p.Cause)
		}
		return p
	}
	g.options.Metrics.Refusals.WithLabelValues(p.Code).Inc()
	skipped, due := g.account(who.Name).refusalDue(g.options.Now())
	if !due {
		return p
	}
	leaf := audit.Leaf{Kind: audit.KindRefusal, ID: ledger.NewID(), Principal: who.Name, Door: door, Status: p.Code}
	detail := map[string]any{"route": route, "status": p.Status, "field": p.Field, "detail": p.Detail, "unrecorded_before": skipped}
	if _, err := g.append(ctx, ledger.Entry{Leaf: leaf}, map[string]any{audit.PayloadDetail: detail}); err != nil {
		g.options.Logger.Error("a refusal was not recorded", "principal", who.Name, "code", p.Code, "error", err)
	} else if p.Cause != nil {
		g.options.Logger.Error("request refused", "record", leaf.ID, "code", p.Code, "error", p.Cause)
	}
	return p
}

func (a *account) refusalDue(now time.Time) (skipped int, due bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.refusals.AllowN(now, 1) {
		a.unrecorded++
		return 0, false
	}
	skipped, a.unrecorded = a.unrecorded, 0
	return skipped, true
}
