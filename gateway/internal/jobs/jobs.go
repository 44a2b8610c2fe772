// Package jobs is what the REST and MCP doors have in common: each method takes a
// request in its wire form through the gate and returns the answer in its wire form.
// A denial is an error, made by [problem.Denied].
package jobs

import (
	"context"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
)

// Desk takes requests to the gate.
type Desk struct {
	Gate      *admission.Gate
	Parser    request.Parser
	Sandboxes *sandboxes.Registry
}

// Caller is who asks, and how.
type Caller struct {
	auth.Principal
	Door string
	// Once identifies the request across retries; it may be nil.
	Once []byte
}

// parse parses a body when it is the caller's turn.
func (d *Desk) parse(ctx context.Context, action string, body client.Request) (parsed request.Request, err error) {
	err = admission.ShareOf(ctx).Compute(ctx, func() (err error) {
		parsed, err = d.Parser.Parse(action, body)
		return err
	})
	return parsed, err
}

// admit returns a grant, or the denial as an error.
func (d *Desk) admit(ctx context.Context, caller Caller, req admission.Request) (client.Decision, *admission.Grant, error) {
	req.Door, req.Once = caller.Door, caller.Once
	decision, grant, err := d.Gate.Admit(ctx, caller.Principal, req)
	if err == nil && grant == nil {
		err = problem.Denied(decision)
	}
	return decision, grant, err
}

// Check decides and records a run, and runs nothing. Here a denial is not an error.
func (d *Desk) Check(ctx context.Context, caller Caller, body client.Request) (client.Decision, error) {
	parsed, err := d.parse(ctx, policies.ActionRun, body)
	if err != nil {
		return client.Decision{}, err
	}
	req := admission.Request{Request: parsed, Action: policies.ActionRun, Door: caller.Door, DryRun: true}
	decision, _, err := d.Gate.Admit(ctx, caller.Principal, req)
	return decision, err
}

// Run runs a program in a fresh container. The result has all the output, whether or not it was streamed too.
func (d *Desk) Run(ctx context.Context, caller Caller, body client.Request, stream client.Stream) (client.Response, error) {
	return d.run(ctx, caller, admission.Request{Action: policies.ActionRun}, body, stream)
}

// Exec is [Desk.Run] in one of the caller's sandboxes.
func (d *Desk) Exec(ctx context.Context, caller Caller, id string, body client.Request, stream client.Stream) (client.Response, error) {
	sandbox, err := d.Sandboxes.Find(ctx, caller.Name, id)
	if err != nil {
		return client.Response{}, err
	}
	return d.run(ctx, caller, admission.Request{Action: policies.ActionExec, In: sandbox}, body, stream)
}

func (d *Desk) run(ctx context.Context, caller Caller, req admission.Request, body client.Request, stream client.Stream) (client.Response, error) {
	var err error
	if req.Request, err = d.parse(ctx, req.Action, body); err != nil {
		return client.Response{}, err
	}
	decision, grant, err := d.admit(ctx, caller, req)
	if err != nil {
		return client.Response{}, err
	}
	if stream.Decided != nil {
		stream.Decided(decision)
	}
	answer := &answer{ctx: ctx, caller: caller}
	stdout, stderr := &output{answer: answer, next: stream.Stdout}, &output{answer: answer, next: stream.Stderr}
	result, err := grant.Run(ctx, admission.Streams{Stdout: stdout, Stderr: stderr, Pulling: stream.Pulling, Collecting: answer.reserve})
	if err != nil {
		return client.Response{}, err
	}
	result.Detail += answer.whyCut()
	result.Stdout, result.StdoutEncoding = client.Encode(stdout.kept.Bytes())
	result.Stderr, result.StderrEncoding = client.Encode(stderr.kept.Bytes())
	return client.Response{Decision: decision, Result: &result}, nil
}

// Abilities is what one caller may ask of this gateway.
type Abilities struct {
	Principal string             `json:"principal"`
	Role      string             `json:"role"`
	Languages []string           `json:"languages"`
	Caches    []string           `json:"caches"`
	Allowance policies.Allowance `json:"allowance"`
}

// Describe says what the caller may do.
func (d *Desk) Describe(ctx context.Context, caller Caller) (Abilities, error) {
	allowance, err := d.Gate.Allowance(ctx, caller.Principal)
	return Abilities{
		Principal: caller.Name, Role: caller.Role, Allowance: allowance,
		Languages: slices.Sorted(maps.Keys(d.Parser.Languages)),
		Caches:    append([]string{}, slices.Sorted(maps.Keys(d.Parser.Caches))...),
	}, err
}
