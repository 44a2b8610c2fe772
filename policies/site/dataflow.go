package site

import (
	"cmp"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/types"
)

// Following every call with its arguments, and every origin of a value, could each take exponential time.
const (
	maxTracedCalls = 10_000
	maxOrigins     = 64
)

// origin says where a value comes from. The zero value is "unknown".
type origin struct {
	// path is in input or data. A part that is not a constant is a variable.
	path ast.Ref
	// sample is a literal, or a value of the type that a builtin returns.
	sample ast.Value
	// object is an object that a rule spells out.
	object *ast.Term
	// nesting counts the collections that rules have built around the value.
	nesting int
}

// origins are all the places from which a value may come.
type origins []origin

func unknown() origins { return origins{{}} }

type bindings map[ast.Var]origins

// dataflow follows values from input and data through compiled rules, without running them.
// Where it cannot follow one, it assumes that all of the value is read.
type dataflow struct {
	compiler *ast.Compiler
	// read is called with each path that a rule refers to. whole says that everything below it may be read too.
	read func(path ast.Ref, whole bool)
	// compare is called with the builtin and the operands of each comparison.
	compare func(at *ast.Expr, builtin string, a, b origins)

	results map[*ast.Rule]origins
	calls   int
}

// readWhole notes that all of a value may be read.
func (f *dataflow) readWhole(value origins) origins {
	for _, o := range value {
		if o.path != nil {
			f.read(o.path, true)
		}
	}
	return unknown()
}

// rule returns the origins of a rule's value, or of a function's result for these arguments.
func (f *dataflow) rule(first *ast.Rule, args []origins) (result origins) {
	if f.calls++; f.calls > maxTracedCalls {
		for _, arg := range args {
			f.readWhole(arg)
		}
		args = nil
	}
	if known, found := f.results[first]; found && args == nil {
		return known
	}
	for rule := first; rule != nil; rule = rule.Else {
		vars := bindings{}
		for i, arg := range args[:min(len(args), len(rule.Head.Args))] {
			f.bind(rule.Head.Args[i], arg, vars)
		}
		f.body(rule.Body, vars)
		head := rule.Head.Ref()
		own := f.term(cmp.Or(rule.Head.Value, rule.Head.Key), vars)
		if rule.Head.RuleKind() == ast.MultiValue {
			own = nest(own)
		}
		for _, key := range head[len(head.GroundPrefix()):] {
			f.readWhole(f.term(key, vars))
			own = nest(own)
		}
		result = f.union(result, own)
	}
	if args == nil {
		f.results[first] = result
	}
	return result
}

func nest(value origins) origins {
	nested := slices.Clone(value)
	for i := range nested {
		nested[i].nesting++
	}
	return nested
}

func (f *dataflow) union(a, b origins) origins {
	for _, o := range b {
		if !slices.ContainsFunc(a, func(p origin) bool {
			return p.nesting == o.nesting && p.object == o.object && p.path.Equal(o.path) && ast.Compare(p.sample, o.sample) == 0
		}) {
			a = append(slices.Clip(a), o)
		}
	}
	if len(a) > maxOrigins {
		return f.readWhole(a)
	}
	return a
}

// body relies on the compiler's order, in which a variable is bound where it first appears.
func (f *dataflow) body(body ast.Body, vars bindings) {
	for _, expr := range body {
		for _, with := range expr.With {
			f.readWhole(f.term(with.Value, vars))
		}
		switch terms := expr.Terms.(type) {
		case *ast.Term:
			f.term(terms, vars)
		case []*ast.Term:
			f.call(expr, vars)
		case *ast.Every:
			f.bind(terms.Value, f.member(f.term(terms.Domain, vars), terms.Key, vars), vars)
			f.body(terms.Body, vars)
		default:
			f.readAllIn(terms, vars)
		}
	}
}

func (f *dataflow) readAllIn(node any, vars bindings) origins {
	ast.WalkTerms(node, func(term *ast.Term) bool {
		switch term.Value.(type) {
		case ast.Var, ast.Ref, *ast.ArrayComprehension, *ast.SetComprehension, *ast.ObjectComprehension:
			f.readWhole(f.term(term, vars))
			return true
		}
		return false
	})
	return unknown()
}

func isFree(term *ast.Term, vars bindings) bool {
	name, isVar := term.Value.(ast.Var)
	return isVar && vars[name] == nil && !ast.RootDocumentNames.Contains(term)
}

func (f *dataflow) bind(pattern *ast.Term, value origins, vars bindings) {
	if isFree(pattern, vars) {
		vars[pattern.Value.(ast.Var)] = value
		return
	}
	f.readWhole(value)
	f.readWhole(f.term(pattern, vars))
}

func (f *dataflow) call(expr *ast.Expr, vars bindings) {
	name, operands := expr.Operator().String(), expr.Operands()
	if expr.IsEquality() && isFree(operands[1], vars) {
		operands = []*ast.Term{operands[1], operands[0]}
	}
	if expr.IsEquality() && isFree(operands[0], vars) {
		f.bind(operands[0], f.term(operands[1], vars), vars)
		return
	}
	arity := f.compiler.GetArity(expr.Operator())
	if arity < 0 || arity > len(operands) {
		f.readAllIn(expr, vars)
		return
	}
	args := make([]origins, arity)
	for i := range args {
		args[i] = f.term(operands[i], vars)
	}
	var result origins
	switch builtin := ast.BuiltinMap[name]; {
	case builtin == nil:
		for _, rule := range f.compiler.GetRulesExact(expr.Operator()) {
			result = f.union(result, f.rule(rule, args))
		}
	case name == ast.ObjectGet.Name && ast.IsScalar(operands[1].Value):
		result = f.union(f.member(args[0], operands[1], vars), args[2])
	case name == ast.ObjectGet.Name && isKeyPath(operands[1]):
		result = args[0]
		operands[1].Value.(*ast.Array).Foreach(func(key *ast.Term) { result = f.member(result, key, vars) })
		result = f.union(result, args[2])
	default:
		if name == ast.Member.Name {
			f.compare(expr, name, args[0], f.member(args[1], nil, vars))
		} else if arity == 2 {
			f.compare(expr, name, args[0], args[1])
		}
		if name != ast.Count.Name {
			f.readWhole(slices.Concat(args...))
		}
		result = sampleOf(builtin.Decl.Result())
	}
	if len(operands) > arity {
		f.bind(operands[arity], result, vars)
	}
}

func isKeyPath(term *ast.Term) bool {
	keys, isArray := term.Value.(*ast.Array)
	return isArray && keys.Len() > 0
}

func sampleOf(t types.Type) origins {
	switch t.(type) {
	case types.Number:
		return origins{{sample: ast.Number("0")}}
	case types.String:
		return origins{{sample: ast.String("")}}
	}
	return unknown()
}

func (f *dataflow) term(term *ast.Term, vars bindings) origins {
	switch value := term.Value.(type) {
	case ast.Null, ast.Boolean, ast.Number, ast.String:
		return origins{{sample: value}}
	case ast.Object:
		f.readAllIn(term, vars)
		return origins{{object: term}}
	case ast.Var:
		return f.ref(ast.Ref{term}, vars)
	case ast.Ref:
		return f.ref(value, vars)
	case *ast.ArrayComprehension:
		f.body(value.Body, vars)
		return nest(f.term(value.Term, vars))
	case *ast.SetComprehension:
		f.body(value.Body, vars)
		return nest(f.term(value.Term, vars))
	case *ast.ObjectComprehension:
		f.body(value.Body, vars)
		f.readWhole(f.term(value.Key, vars))
		return nest(f.term(value.Value, vars))
	}
	return f.readAllIn(term, vars)
}

func (f *dataflow) ref(ref ast.Ref, vars bindings) origins {
	name, isVar := ref[0].Value.(ast.Var)
	value, rest := vars[name], ref[1:]
	switch {
	case !isVar:
		value = f.term(ref[0], vars)
	case ref.HasPrefix(ast.InputRootRef):
		value = origins{{path: ast.InputRootRef}}
	case ref.HasPrefix(ast.DefaultRootRef):
		value, rest = f.document(ref)
	case value == nil:
		value = unknown()
		vars[name] = value
	}
	for _, key := range rest {
		value = f.member(value, key, vars)
	}
	return value
}

// document returns the value of the rules that a reference into data names, and the rest of the reference.
func (f *dataflow) document(ref ast.Ref) (value origins, rest ast.Ref) {
	rules := f.compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})
	if len(rules) == 0 {
		return origins{{path: ast.DefaultRootRef}}, ref[1:]
	}
	name := rules[0].Ref().GroundPrefix()
	oneName := ref.HasPrefix(name)
	for _, rule := range rules {
		value = f.union(value, f.rule(rule, nil))
		oneName = oneName && rule.Ref().GroundPrefix().Equal(name)
	}
	if !oneName {
		return f.readWhole(value), ref[1:]
	}
	return value, ref[len(name):]
}

// member returns the origins of value[key]. A nil key stands for any.
func (f *dataflow) member(value origins, key *ast.Term, vars bindings) (members origins) {
	part := ast.VarTerm("_")
	if key != nil && ast.IsScalar(key.Value) {
		part = key
	}
	keys := unknown()
	for _, o := range value {
		switch {
		case o.nesting > 0:
			o.nesting--
			// In a set, a member is its own key. An object's keys are not its values, so nothing may be refused on that guess.
			keys = append(keys, origin{path: o.path, sample: o.sample, nesting: o.nesting})
		case o.path != nil:
			o.path = append(slices.Clip(o.path), part)
			f.read(o.path, false)
		default:
			o = origin{}
		}
		members = append(members, o)
	}
	if key != nil && part != key {
		f.bind(key, keys, vars)
	}
	return members
}
