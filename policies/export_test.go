package policies

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"
)

// The tests load revisions with package site, which imports this one, so they are external and reach its internals from here.

const (
	MaxConvertedBytes = maxConvertedBytes
	MaxMemoKey        = maxMemoKey
	MaxMemoSet        = maxMemoSet
	TimeSlice         = timeSlice
)

func (r *Revision) SetTimeLimits(cpu, wall time.Duration) {
	r.engine.timeout, r.engine.maxWait = cpu, wall
}

func (r *Revision) Slots() chan struct{} { return r.engine.slots }

func (r *Revision) Compiler() *ast.Compiler { return r.engine.compiler }

func (r *Revision) DisableMemo() { r.engine.memo.rules = nil }

func (r *Revision) MemoValues() *lru.Cache[string, *ast.Term] { return r.engine.memo.values }

func (r *Revision) MemoRules() (refs []ast.Ref) {
	for _, rules := range r.engine.memo.rules {
		for _, rule := range rules {
			refs = append(refs, rule.ref)
		}
	}
	return refs
}

// ConvertedSizes has the size of each cached list of attestations, oldest first.
func (r *Revision) ConvertedSizes() (sizes []int64) {
	for _, list := range r.attestations.lists.Values() {
		sizes = append(sizes, list.bytes)
	}
	return sizes
}

// DecideDocument evaluates the decision on any document, even one that no Input gives.
func (r *Revision) DecideDocument(ctx context.Context, document any) (verdict Verdict, err error) {
	s, err := r.engine.begin(ctx)
	if err != nil {
		return verdict, err
	}
	defer s.end()
	err = r.query(s, s.decision, ast.MustInterfaceToValue(document), &verdict)
	return verdict, err
}
