package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/policies"
)

// Sent is the "files" payload of a decision.
type Sent struct {
	Stdin         string        `json:"stdin"`
	StdinEncoding string        `json:"stdin_encoding"`
	Files         []client.File `json:"files"`
}

// record makes a ruling durable. If the commit fails it may still have persisted:
// the log then holds an allow that never ran, and gives it that outcome.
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
	entry.Leaf.Partial = r.partial()
	input, err := g.storePredicates(ctx, r.input)
	if err != nil {
		return client.Decision{}, err
	}
	receipt, err := g.append(ctx, entry, r.payloads(&input))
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

// marshal leaves "<", ">" and "&" as they are, where [json.Marshal] spends six bytes on each.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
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
			if data, err = marshal(payload); err != nil {
				return audit.Receipt{}, fmt.Errorf("encoding the %s payload: %w", name, err)
			}
		}
		entry.Payloads[name] = data
	}
	receipt, err := g.options.Log.Append(context.WithoutCancel(ctx), entry)
	if err != nil && !errors.Is(err, ledger.ErrRepeated) && !errors.Is(err, ledger.ErrErased) {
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

// partial names what the decision's record leaves out.
func (r *ruling) partial() (names []string) {
	if len(r.req.Env) > 0 {
		names = append(names, audit.PartialEnv)
	}
	if upload := r.req.Upload; r.req.Action == policies.ActionPut && (!r.executes() || upload != nil && upload.digestOnly) {
		names = append(names, audit.PartialUpload)
	}
	if r.req.Action == policies.ActionConnect && r.executes() {
		names = append(names, audit.PartialNetwork)
	}
	return names
}

func (r *ruling) payloads(input *policies.Input) map[string]any {
	payloads := map[string]any{audit.PayloadInput: input, audit.PayloadMessages: &r.verdict}
	if len(r.req.Env) > 0 {
		payloads[audit.PayloadEnv] = commitVariables(r.req.Env)
	}
	if upload := r.req.Upload; upload != nil {
		payloads[audit.PayloadDetail] = uploadDetail{SizeBytes: upload.size, SHA256: upload.sha256}
	}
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
