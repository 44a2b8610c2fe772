package contracts

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// The limits of one validation.
const (
	maxDepth = 32
	// maxSteps bounds the calls that cases ask for, and maxCalls the distinct ones, which are made.
	maxSteps = 250_000
	maxCalls = 10_000
	// maxCallBytes bounds the distinct calls together, as JSON, and maxStepBytes all of them.
	maxCallBytes = 1 << 20
	maxStepBytes = 32 << 20
)

// call is the only part of a case that is sent to a container.
type call struct {
	Name   string `json:"name"`
	Read   bool   `json:"read,omitempty"`
	Args   any    `json:"args,omitempty"`
	Kwargs any    `json:"kwargs,omitempty"`
}

// step is one call, as JSON, and what it must give.
type step struct {
	call     string
	expect   string
	expected any
}

// testCase passes when all of its steps do. It has at least one.
type testCase []step

// plan has the cases of each check and each metric, in the contract's order.
type plan struct {
	checks, metrics [][]testCase
}

// planner expands templates into cases, within the limits.
type planner struct {
	records                     []record
	calls                       map[string]string
	steps, stepBytes, callBytes int
	err                         error
}

func (c *contract) plan(records []record) (plan, error) {
	p := &planner{records: records, calls: map[string]string{}}
	var made plan
	for _, k := range c.Checks {
		made.checks = append(made.checks, p.cases(k.templates))
	}
	for _, m := range c.Metrics {
		made.metrics = append(made.metrics, p.cases(m.templates))
	}
	return made, p.err
}

func (p *planner) cases(templates []template) []testCase {
	var cases []testCase
	for _, t := range templates {
		records := p.records
		if t.where == nil {
			records = []record{{}}
		}
		for _, r := range records {
			if p.err != nil || !t.selects(r) {
				continue
			}
			if steps := p.unroll(nil, t, t.loops, maps.Clone(r)); len(steps) > 0 {
				cases = append(cases, steps)
			}
		}
	}
	return cases
}

func (t template) selects(r record) bool {
	for name, choices := range t.where {
		if !slices.ContainsFunc(choices, func(choice any) bool { return equal(choice, r[name]) }) {
			return false
		}
	}
	return true
}

// unroll adds a step for each combination of the loops' values.
func (p *planner) unroll(steps testCase, t template, loops []loop, variables record) testCase {
	if len(loops) == 0 {
		return append(steps, p.step(t, variables))
	}
	l := loops[0]
	first, last := int64(0), int64(len(l.values)-1)
	if l.values == nil {
		first, last = l.from.in(variables), l.to.in(variables)
	}
	for i := first; i <= last && p.err == nil; i++ {
		if variables[l.name] = numberOf(i); l.values != nil {
			variables[l.name] = l.values[i]
		}
		before := p.steps
		if steps = p.unroll(steps, t, loops[1:], variables); p.steps == before {
			// An inner range is empty for this record, whatever this loop's value.
			break
		}
	}
	return steps
}

func (b bound) in(r record) int64 {
	n, _ := asInt(r[b.field]) // 0 when it names no field
	return n + b.offset
}

func (p *planner) step(t template, variables record) step {
	text, err := json.Marshal(call{Name: t.name, Read: t.read, Args: substitute(t.args, variables), Kwargs: substitute(t.kwargs, variables)})
	key, seen := p.calls[string(text)]
	if !seen {
		key = string(text)
		p.calls[key], p.callBytes = key, p.callBytes+len(key)
	}
	p.steps, p.stepBytes = p.steps+1, p.stepBytes+len(key)
	switch {
	case err != nil:
		p.err = err
	case p.steps > maxSteps || len(p.calls) > maxCalls:
		p.err = fmt.Errorf("the cases come to more than %d calls, or %d distinct ones; use fewer records or shorter ranges", maxSteps, maxCalls)
	case p.stepBytes > maxStepBytes || p.callBytes > maxCallBytes:
		p.err = fmt.Errorf("the arguments of the cases come to more than %d MiB, or %d MiB without repeats; use fewer or smaller records", maxStepBytes>>20, maxCallBytes>>20)
	}
	return step{call: key, expect: t.expect, expected: substitute(t.expected, variables)}
}

// substitute returns a value with its variables replaced.
func substitute(value any, variables record) any {
	switch value := value.(type) {
	case variable:
		return variables[string(value)]
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = substitute(item, variables)
		}
		return list
	case map[string]any:
		object := make(map[string]any, len(value))
		for name, member := range value {
			object[name] = substitute(member, variables)
		}
		return object
	}
	return value
}

// callsOf returns the calls that one module must answer. They are sorted and
// distinct, so that their order says nothing of the checks that they serve.
func (c *contract) callsOf(p plan, stable bool) []string {
	groups := slices.Clone(p.metrics)
	for i, k := range c.Checks {
		if k.ofStable() == stable {
			groups = append(groups, p.checks[i])
		}
	}
	calls := map[string]bool{}
	for _, steps := range slices.Concat(groups...) {
		for _, s := range steps {
			calls[s.call] = true
		}
	}
	return slices.Sorted(maps.Keys(calls))
}
