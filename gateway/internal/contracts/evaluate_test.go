package contracts

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

func ended(result runner.Result) sandboxes.Result {
	return sandboxes.Result{Result: admission.Result{Result: result}}
}

func printed(stdout string) sandboxes.Result {
	return sandboxes.Result{Result: admission.Result{Result: runner.Result{Status: runner.StatusExited}}, Stdout: []byte(stdout)}
}

func TestAnswersAreCompared(t *testing.T) {
	for _, c := range []struct {
		expectation, answer string
		passes              bool
	}{
		{"equals: false", `{"value": false}`, true},
		{"equals: false", `{"value": 0}`, false},
		{"equals: false", `{"value": null}`, false},
		{"equals: false", `{"value": "false"}`, false},
		{"equals: false", `{"value": []}`, false},
		{"equals: null", `{"value": null}`, true},
		{"equals: null", `{}`, false},
		{"equals: null", `{"raised": ["KeyError"]}`, false},
		{"equals: 1", `{"value": 1.0}`, true},
		{"equals: 1", `{"value": true}`, false},
		{"equals: 1", `{"value": 1e999999999}`, false},
		{"equals: 0.1", `{"value": 1e-1}`, true},
		{"equals: 9007199254740993", `{"value": 9007199254740992}`, false},
		{"equals: {a: [1, x]}", `{"value": {"a": [1.0, "x"]}}`, true},
		{"equals: {a: [1, x]}", `{"value": {"a": [1, "x"], "b": 1}}`, false},
		{"one_of: [a, b]", `{"value": "b"}`, true},
		{"one_of: [a, b]", `{"value": ["a", "b"]}`, false},
		{"between: [1, 2]", `{"value": 2}`, true},
		{"between: [1, 2]", `{"value": 2.01}`, false},
		{"between: [1, 2]", `{"value": "1"}`, false},
		{"raises: LookupError", `{"raised": ["KeyError", "LookupError"]}`, true},
		{"raises: KeyError", `{"value": "KeyError"}`, false},
	} {
		contract := parse(t, oneCase("call: f, "+c.expectation))
		p, err := contract.plan(nil)
		must(t, err)
		var reply callsReply
		same(t, "", readReply(printed(`{"answers": [`+c.answer+`]}`), &reply))
		given, err := reply.match(contract.callsOf(p, false))
		must(t, err)
		if got := contract.Checks[0].evaluate(p.checks[0], given); (got.Status == client.CheckPassed) != c.passes {
			t.Errorf("%s, given %s: %s", c.expectation, c.answer, got.Status)
		}
	}
}

// script stands in for containers that end as no real program can be made to.
type script struct {
	results []sandboxes.Result
	logErr  error
}

func (s *script) Run(context.Context, admission.Caller, client.Request, sandboxes.Observer) (sandboxes.Result, error) {
	result := s.results[0]
	s.results = s.results[1:]
	return result, nil
}

func (s *script) Append(context.Context, ledger.Entry) (audit.Receipt, error) {
	return audit.Receipt{}, s.logErr
}

const goodFacts = `{"imports": {}, "names": {}, "functions": {"f": {"line": 1, "parameters": [{"name": "x", "kind": "ordinary"}]}}}`

func (s *script) validate(t *testing.T) (client.Validation, error) {
	set := &Set{byName: map[string]*contract{"c": parse(t, oneCase("call: f, equals: 1"))}}
	v := &Validator{Runner: s, Log: s, InForce: func() *Set { return set }}
	return v.Validate(t.Context(), admission.Caller{}, client.ValidationRequest{Contract: "c", Code: "pass"})
}

func TestOnlyAStrictReplyCounts(t *testing.T) {
	const good, notStrict = `{"answers": [{"value": 1}]}`, "its reply is not strict JSON of the form that was asked for"
	const unanswered = "its reply does not answer the calls that were made"
	limited := printed(good)
	limited.Status = "output_limit"
	exited := printed(good)
	exited.ExitCode = 3
	for _, c := range []struct {
		result sandboxes.Result
		fault  string
	}{
		{printed(good), ""},
		{limited, "its run ended as output_limit"},
		{exited, "its run exited with the code 3"},
		{printed(good + strings.Repeat(" ", maxReplyBytes)), "its reply is larger than 1 MiB"},
		{printed(`{"answers": [{"value": "` + "\xff" + `"}]}`), "its reply is not UTF-8"},
		{printed(""), notStrict},
		{printed(good + good), notStrict},
		{printed(`{"pass": true}`), notStrict},
		{printed(`{"Answers": [{"value": 1}]}`), notStrict},
		{printed(`{"answers": [{"value": 0, "value": 1}]}`), notStrict},
		{printed(`{"answers": [{"value": NaN}]}`), notStrict},
		{printed(`{"answers": [{"value": "\ud800"}]}`), notStrict},
		{printed(`{"answers": [{"value": ` + strings.Repeat("[", 20_000) + strings.Repeat("]", 20_000) + `}]}`), notStrict},
		{printed(`null`), unanswered},
		{printed(`{"answers": []}`), unanswered},
		{printed(`{"answers": [{"value": 1}, {"value": 1}]}`), unanswered},
		{printed(`{"answers": [{"value": 1, "raised": ["E"]}]}`), "its reply has a call both return and raise"},
	} {
		verdict, err := (&script{results: []sandboxes.Result{printed(goodFacts), c.result}}).validate(t)
		must(t, err)
		same(t, checkResult(stageBehaviour, checkCandidateRuns, c.fault), verdict.Checks[2])
		same(t, c.fault == "", verdict.Pass)
	}
}

func TestMissingFactsFail(t *testing.T) {
	verdict, err := (&script{results: []sandboxes.Result{printed("{}")}}).validate(t)
	must(t, err)
	same(t, []client.ValidationCheck{checkResult(stageSyntax, "syntax", "the reply lacks the module's facts")}, verdict.Checks)
}

func TestNoVerdictWithoutARecord(t *testing.T) {
	s := &script{results: []sandboxes.Result{printed(goodFacts), printed(`{"answers": [{"value": 1}]}`)}, logErr: ledger.ErrUnavailable}
	if verdict, err := s.validate(t); !errors.Is(err, ledger.ErrUnavailable) || verdict.Pass {
		t.Errorf("got %+v and %v", verdict, err)
	}
}
