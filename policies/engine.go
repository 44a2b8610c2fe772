package policies

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// engine evaluates the entry points of one compiled policy.
type engine struct {
	compiler *ast.Compiler
	store    storage.Store
	memo     *memo
	// timeout is in CPU time, and maxWait in wall time. [cpuBudget] enforces both, and hands out the slots.
	timeout, maxWait time.Duration
	slots            chan struct{}

	profile, decision, allowance, overBudget entryPoint
}

type entryPoint struct {
	name  string
	query ast.Body
}

const resultVar = ast.Var("result")

func newEngine(compiler *ast.Compiler, dataJSON string) (*engine, error) {
	store, err := source.NewStore(dataJSON)
	if err != nil {
		return nil, err
	}
	e := &engine{
		compiler: compiler, store: store, memo: newMemo(compiler),
		timeout: evaluationTimeout, maxWait: maxEvaluationWait, slots: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)),
	}
	for name, entry := range map[string]*entryPoint{
		"data.sallyport.profile":         &e.profile,
		"data.sallyport.decision":        &e.decision,
		"data.sallyport.terms.allowance": &e.allowance,
		"data.sallyport.over_budget":     &e.overBudget,
	} {
		entry.name = name
		if entry.query, err = compiler.QueryCompiler().Compile(ast.MustParseBody(name + " = " + string(resultVar))); err != nil {
			return nil, err
		}
	}
	return e, nil
}

// isOn reports whether data turns on the optional rule in a package.
func (e *engine) isOn(rulePackage ast.Ref) (bool, error) {
	id := strings.TrimPrefix(rulePackage.String(), "data.sallyport.optional.")
	mode, err := storage.ReadOne(context.Background(), e.store, storage.Path{"config", "modes", id})
	if storage.IsNotFound(err) {
		return false, nil
	}
	return mode != ast.String("off"), err
}

// session is a series of evaluations that share one CPU budget. Only the goroutine that began it may use it.
type session struct {
	*engine
	ctx    context.Context
	txn    storage.Transaction
	budget *cpuBudget
	tracer topdown.QueryTracer
}

func (e *engine) begin(ctx context.Context) (*session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	txn, err := e.store.NewTransaction(ctx)
	if err != nil {
		return nil, err
	}
	return &session{engine: e, ctx: ctx, txn: txn, budget: newCPUBudget(ctx, e)}, nil
}

func (s *session) end() {
	s.budget.endSlice()
	s.store.Abort(s.ctx, s.txn)
}

// evaluate returns the value of an entry point. A builtin that fails is an error
// here, where OPA by default would let the rule that called it not fire.
func (s *session) evaluate(entry entryPoint, input ast.Value) (ast.Value, error) {
	query := topdown.NewQuery(entry.query).
		WithCompiler(s.compiler).
		WithStore(s.store).
		WithTransaction(s.txn).
		WithInput(ast.NewTerm(input)).
		WithCancel(s.budget).
		WithMetrics(metrics.NoOp()).
		WithStrictBuiltinErrors(true)
	cache := s.memo.open(input)
	if s.tracer != nil {
		query = query.WithQueryTracer(s.tracer)
	} else {
		query = query.WithVirtualCache(cache)
	}
	var result ast.Value
	err := query.Iter(s.ctx, func(bindings topdown.QueryResult) error {
		result = bindings[resultVar].Value
		return nil
	})
	switch {
	case s.budget.err != nil:
		return nil, fmt.Errorf("%s was stopped: %w", entry.name, s.budget.err)
	case err != nil:
		return nil, err
	case result == nil:
		return nil, errors.New(entry.name + " is undefined")
	}
	cache.commit()
	return result, nil
}
