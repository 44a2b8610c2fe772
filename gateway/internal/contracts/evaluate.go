package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// callsReply is what calls.py prints, or what a module printed in its place.
type callsReply struct {
	LoadError string `json:"load_error"`
	Answers   []struct {
		// Value is absent if the call raised, or returned what JSON cannot hold.
		Value jsontext.Value `json:"value"`
		// Raised names the exception's class and its bases.
		Raised []string `json:"raised"`
	} `json:"answers"`
}

type answer struct {
	returned bool
	value    any
	raised   []string
}

// answers maps each call to what one module gave. It is nil for a module that gave none.
type answers map[string]answer

// match pairs each call with its answer. Its error is safe to show to the caller.
func (r callsReply) match(calls []string) (answers, error) {
	if r.LoadError != "" {
		return nil, fmt.Errorf("loading it raised %s; the run's error output, in the log, has the traceback", shorten(r.LoadError))
	}
	if r.Answers == nil || len(r.Answers) != len(calls) {
		return nil, errors.New("its reply does not answer the calls that were made")
	}
	paired := make(answers, len(calls))
	for i, given := range r.Answers {
		if given.Value != nil && given.Raised != nil {
			return nil, errors.New("its reply has a call both return and raise")
		}
		value, err := decodeValue(given.Value)
		paired[calls[i]] = answer{returned: err == nil, value: value, raised: given.Raised}
	}
	return paired, nil
}

func (s step) passes(a answer) bool {
	list, _ := s.expected.([]any)
	switch {
	case s.expect == expectRaises:
		name, _ := s.expected.(string)
		return slices.Contains(a.raised, name)
	case !a.returned:
		return false
	case s.expect == expectOneOf:
		return slices.ContainsFunc(list, func(choice any) bool { return equal(choice, a.value) })
	case s.expect == expectBetween:
		return atMost(list[0], a.value) && atMost(a.value, list[1])
	}
	return equal(s.expected, a.value)
}

// firstFailure returns the index of the first step that does not pass, or -1.
func (steps testCase) firstFailure(given answers) int {
	return slices.IndexFunc(steps, func(s step) bool { return !s.passes(given[s.call]) })
}

// evaluate says whether a check passed. It does not say which cases failed or how
// many, since the caller can read the calls and its own answers in the log.
func (k check) evaluate(cases []testCase, given answers) client.ValidationCheck {
	switch {
	case len(cases) == 0:
		return checkResult(stageBehaviour, k.Name, "the data gives this check no cases")
	case slices.ContainsFunc(cases, func(steps testCase) bool { return steps.firstFailure(given) >= 0 }):
		return checkResult(stageBehaviour, k.Name, cmp.Or(k.Hint, "an answer is not what the contract expects"))
	}
	return checkResult(stageBehaviour, k.Name, "")
}

// checkResult is a check that failed for a reason, or passed if there is none.
func checkResult(stage, name, failure string) client.ValidationCheck {
	status := client.CheckPassed
	if failure != "" {
		status = client.CheckFailed
	}
	return client.ValidationCheck{Stage: stage, Name: name, Status: status, Detail: failure}
}

func (m metric) compute(cases []testCase, given answers) *float64 {
	if given == nil || len(cases) == 0 {
		return nil
	}
	var failed, calls float64
	for _, steps := range cases {
		if miss := steps.firstFailure(given); miss >= 0 {
			failed, calls = failed+1, calls+float64(miss+1)
		} else {
			calls += float64(len(steps))
		}
	}
	switch total := float64(len(cases)); m.Measure {
	case measureSharePassed:
		return new((total - failed) / total)
	case measureMeanCalls:
		return new(calls / total)
	}
	return &failed
}
