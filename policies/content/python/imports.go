// Package python finds what Python source imports, without running it, in time linear in its length.
//
// It works on tokens and builds no syntax tree. That is enough, since "import" is a keyword that only an import statement can hold.
package python

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// Source that passes one of these limits is opaque.
const (
	maxImports   = 2048
	maxNameBytes = 512
)

// Imports is what the source imports, whether or not that statement would be reached.
type Imports struct {
	// Modules has X for each "import X" and "from X import Y". A relative one begins with its dots.
	Modules []string
	// Names has X.Y for each "from X import Y", since Y may be a module too. Both lists are sorted.
	Names []string
	// Opaque says that the source may import more: it can do so by a computed name, or could not be read to its end.
	Opaque bool
}

// Scan reads the source of a module.
func Scan(source string) Imports {
	source = normalized(source)
	statements, dynamic := statementReader{modules: map[string]bool{}, names: map[string]bool{}}, dynamicImports{}
	emit := func(t token) {
		statements.next(t)
		dynamic.next(t)
	}
	wellFormed := (&tokenizer{rest: source, emit: emit}).code(0)
	emit(token{kind: tokenEnd})
	found := Imports{Modules: sorted(statements.modules), Names: sorted(statements.names)}
	found.Opaque = !wellFormed || statements.incomplete || dynamic.possible(found) || !readsAsUTF8(source) || strings.Contains(source, "\x00")
	return found
}

// normalized drops a byte order mark, and gives each line the same end, as Python does before it reads a token.
func normalized(source string) string {
	return strings.ReplaceAll(strings.ReplaceAll(strings.TrimPrefix(source, "\uFEFF"), "\r\n", "\n"), "\r", "\n")
}

// Module is what "python3 -m name" imports.
func Module(name string) Imports {
	// These run code that their arguments or their input name.
	runsCode := slices.Contains([]string{"asyncio", "cProfile", "pdb", "profile", "timeit", "trace"}, strings.TrimSuffix(name, ".__main__"))
	if len(name) > maxNameBytes {
		return Imports{Modules: []string{}, Names: []string{}, Opaque: true}
	}
	return Imports{Modules: []string{name}, Names: []string{}, Opaque: runsCode || importsByName(name)}
}

func sorted(set map[string]bool) []string {
	list := slices.AppendSeq(make([]string, 0, len(set)), maps.Keys(set))
	slices.Sort(list)
	return list
}

// identifier returns a name as Python understands it. Keywords are recognised before this step.
func identifier(name string) string { return norm.NFKC.String(name) }

type position int

const (
	outside position = iota
	// afterFrom may also be in "yield from" or "raise ... from", which no "import" can follow.
	afterFrom
	inList
	afterAs
)

// statementReader collects the import statements in a series of tokens.
type statementReader struct {
	modules, names map[string]bool
	// incomplete says that a statement was malformed, or over a limit.
	incomplete bool

	at position
	// from is the module of a "from" statement, and dotted is the name that is being read.
	from   string
	dotted []byte
}

func (r *statementReader) next(t token) {
	switch {
	case t.is("from"):
		r.at, r.dotted = afterFrom, r.dotted[:0]
	case t.is("import"):
		if r.from = ""; r.at == afterFrom {
			r.from = string(r.dotted)
			r.add(r.modules, r.from)
		}
		r.at, r.dotted = inList, r.dotted[:0]
	case r.at == outside:
	case r.at != afterFrom:
		r.listed(t)
	case t.kind == tokenName || t.is("."):
		r.extend(t)
	default:
		r.at = outside
	}
}

// listed takes a token that follows "import".
func (r *statementReader) listed(t token) {
	switch {
	case t.is(","):
		r.finishName()
		r.at = inList
	case t.kind == tokenEnd || t.is(";") || t.is(")"):
		r.finishName()
		r.at = outside
	case t.is("as"):
		r.at = afterAs
	case t.is("(") && r.from != "", t.kind == tokenName && r.at == afterAs:
	case t.kind == tokenName || t.is(".") || t.is("*"):
		r.extend(t)
	default:
		r.finishName()
		r.at, r.incomplete = outside, true
	}
}

func (r *statementReader) extend(t token) {
	if len(r.dotted) <= maxNameBytes {
		name := identifier(t.text)
		r.dotted = append(r.dotted, name[:min(len(name), maxNameBytes+1)]...)
	}
}

func (r *statementReader) finishName() {
	name := string(r.dotted)
	switch r.dotted = r.dotted[:0]; {
	case name == "":
	case r.from == "":
		r.add(r.modules, name)
	case strings.HasSuffix(r.from, "."):
		r.add(r.names, r.from+name)
	default:
		r.add(r.names, r.from+"."+name)
	}
}

func (r *statementReader) add(to map[string]bool, name string) {
	if name == "" || len(name) > maxNameBytes || len(r.modules)+len(r.names) >= maxImports && !to[name] {
		r.incomplete = true
	} else {
		to[name] = true
	}
}
