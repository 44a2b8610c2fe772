// Package contracts checks a Python module against a contract that a security team wrote.
//
// One container reads the candidate's syntax tree and never runs it. Another loads
// it and answers a list of calls, and a third does so for the stable module. Each is
// admitted by the gate as the caller's. No expected value enters any of them: only
// facts and answers come out, as hostile input, and the verdict is made here. A
// verdict is returned only once it is in the log.
package contracts

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// Runner takes a run through the gate.
type Runner interface {
	Run(ctx context.Context, caller admission.Caller, body client.Request, observer sandboxes.Observer) (sandboxes.Result, error)
}

// Log is the durable record.
type Log interface {
	Append(ctx context.Context, entry ledger.Entry) (audit.Receipt, error)
}

// Validator gives and records verdicts.
type Validator struct {
	Runner Runner
	Log    Log
	// InForce returns the present contracts.
	InForce func() *Set
}

// Names returns the names of the contracts in force, sorted.
func (v *Validator) Names() []string { return slices.Sorted(maps.Keys(v.InForce().byName)) }

// Contracts says of each contract what a caller needs in order to meet it.
func (v *Validator) Contracts() []client.Contract {
	set, described := v.InForce(), []client.Contract{}
	for _, name := range slices.Sorted(maps.Keys(set.byName)) {
		c, functions := set.byName[name], []string{}
		for _, s := range c.Functions {
			functions = append(functions, s.text)
		}
		described = append(described, client.Contract{
			Name: name, Description: c.Description, Functions: functions, Fields: fieldNames(c.fields), Hash: c.hash,
		})
	}
	return described
}

// Validate takes a module through a contract's stages. A module that fails is no
// error; a bad request, a denied container, a fault of the sandbox's or a verdict that
// cannot be recorded is.
func (v *Validator) Validate(ctx context.Context, caller admission.Caller, req client.ValidationRequest) (client.Validation, error) {
	var t *validation
	err := admission.ShareOf(ctx).Compute(ctx, func() (err error) {
		t, err = v.newValidation(req)
		return err
	})
	if err != nil {
		return client.Validation{}, err
	}
	// Its runs are several, so none of them stands for the request.
	t.caller, t.caller.IdempotencyKey = caller, nil
	if err := t.run(ctx); err != nil {
		return client.Validation{}, err
	}
	return v.record(ctx, caller, t.verdict)
}

func (v *Validator) newValidation(req client.ValidationRequest) (*validation, error) {
	c := v.InForce().byName[strings.ToLower(strings.TrimSpace(req.Contract))]
	switch {
	case req.Contract == "":
		return nil, problem.Invalid("/contract", "name one of the contracts: [%s]", strings.Join(v.Names(), ", "))
	case c == nil:
		return nil, problem.New(http.StatusNotFound, "contract_not_found",
			"there is no contract named %q; there are: [%s]", shorten(req.Contract), strings.Join(v.Names(), ", ")).At("/contract")
	case req.Code == "":
		return nil, problem.Invalid("/code", "send the source of the module to check")
	case c.Stable == "required" && req.Stable == "":
		return nil, problem.Invalid("/stable", "this contract needs the source of the stable module as well")
	case len(req.Code) > request.MaxSourceBytes:
		return nil, errTooLarge("/code")
	case len(req.Stable) > request.MaxSourceBytes:
		return nil, errTooLarge("/stable")
	}
	data, advisory, err := c.dataFor(req.Data)
	if err != nil {
		return nil, err
	}
	t := &validation{runs: v.Runner, contract: c, candidate: req.Code, stable: req.Stable}
	if t.plan, err = c.plan(data.records); err != nil {
		return nil, problem.Invalid("/data", "%v", err)
	}
	t.verdict = client.Validation{
		Contract: c.name, Advisory: advisory, Metrics: []client.ValidationMetric{},
		Hashes: client.ValidationHashes{Source: hash([]byte(req.Code)), Contract: c.hash, Data: data.hash},
	}
	if req.Stable != "" {
		t.verdict.Hashes.Stable = hash([]byte(req.Stable))
	}
	return t, nil
}

func errTooLarge(field string) error {
	return problem.New(http.StatusRequestEntityTooLarge, "source_too_large", "%s is larger than %d KiB", field, request.MaxSourceBytes>>10).At(field)
}

// dataFor returns the caller's data if there is any, and else the contract's own.
func (c *contract) dataFor(given json.RawMessage) (data dataset, callers bool, err error) {
	var text *string
	if len(given) == 0 || json.Unmarshal(given, &text) == nil && text == nil {
		return c.data, false, nil
	}
	if len(c.fields) == 0 {
		return dataset{}, false, problem.Invalid("/data", "this contract takes no data")
	}
	if json.Unmarshal(given, &text) == nil {
		given = []byte(*text)
	}
	if data, err = parseData(c.fields, given); err != nil {
		return dataset{}, false, problem.Invalid("/data", "%v", err)
	}
	return data, true, nil
}

func (v *Validator) record(ctx context.Context, caller admission.Caller, verdict client.Validation) (client.Validation, error) {
	verdict.ID = ledger.NewID()
	leaf := audit.Leaf{Kind: audit.KindValidation, ID: verdict.ID, Principal: caller.Name, Door: caller.Door, Action: "validate", Status: "rejected"}
	if verdict.Pass {
		leaf.Status = "accepted"
	}
	if verdict.Advisory {
		// Whoever looks for "accepted" must never find a verdict on the caller's own data.
		leaf.Status = "advisory_" + leaf.Status
	}
	payloads, err := ledger.Detail(verdict)
	if err != nil {
		return client.Validation{}, err
	}
	payloads[audit.PayloadCaller] = caller.Payload()
	receipt, err := v.Log.Append(context.WithoutCancel(ctx), ledger.Entry{Leaf: leaf, Payloads: payloads})
	if err != nil {
		return client.Validation{}, err
	}
	verdict.Receipt = receipt.String()
	return verdict, nil
}
