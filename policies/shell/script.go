package shell

import (
	"cmp"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// maxComputedText is how much is kept of the source of a computed part.
const maxComputedText = 128

var errTooDeep = errors.New("nested too deeply")

// depthLimitedReader ends a parse that has recursed too far, which the parser would
// otherwise follow until the stack ran out. The parser reads a little at a time.
type depthLimitedReader struct{ io.Reader }

func (r depthLimitedReader) Read(p []byte) (int, error) {
	var frame [1]uintptr
	if runtime.Callers(maxSyntaxDepth, frame[:]) > 0 {
		return 0, errTooDeep
	}
	return r.Reader.Read(p)
}

// script reads shell source. What sh cannot parse is opaque, and is parsed again as Bash
// to find what calls it can. The statements before a syntax error are kept too.
func (r *commandParser) script(source string, in scope) {
	if end := r.prefixWithinLimits(source); end < len(source) {
		r.truncate()
		source, in.bash = source[:end], true
	}
	if source == "" {
		return
	}
	file, err := parseScript(source, in.bash)
	if err != nil {
		r.Opaque = true
		if !in.bash {
			file, err = parseScript(source, true)
		}
	}
	if errors.Is(err, errTooDeep) {
		r.truncate()
	} else if err != nil && r.findsSources {
		// A shell may run what the parser refuses, such as a here-document with no end.
		r.addSource(shellLanguage(in.bash), *computed())
	}
	(&scriptWalker{commandParser: r, source: source}).walk(file, in)
}

// prefixWithinLimits returns how many bytes of a script are within the limits, and counts them.
func (r *commandParser) prefixWithinLimits(source string) int {
	end, previous := min(len(source), maxShellBytes), byte(' ')
	for i := range end {
		if r.syntaxCost += syntaxCost(source[i], previous); r.syntaxCost > maxSyntaxCost {
			return i
		}
		previous = source[i]
	}
	return end
}

// syntaxCost is an upper bound on what a byte adds to a syntax tree, in units of about 150 bytes.
// Only punctuation and the blank after a word can begin a node, and a statement takes several.
func syntaxCost(c, previous byte) int {
	switch {
	case c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z', c >= '0' && c <= '9', c == '_', c >= utf8.RuneSelf:
		return 0
	case (c == ' ' || c == '\t' || c == '\n') && c == previous:
		return 0
	case strings.IndexByte("|&;(`\n", c) >= 0:
		return 3
	}
	return 1
}

func parseScript(source string, bash bool) (*syntax.File, error) {
	language := syntax.LangPOSIX
	if bash {
		language = syntax.LangBash
	}
	file := &syntax.File{}
	var failed error
	// The iterator yields once more after an error even when told to stop, so the loop is never left early.
	for statement, err := range syntax.NewParser(syntax.Variant(language)).StmtsSeq(depthLimitedReader{strings.NewReader(source)}) {
		if failed = cmp.Or(failed, err); failed == nil {
			file.Stmts = append(file.Stmts, statement)
		}
	}
	return file, failed
}

type scriptWalker struct {
	*commandParser
	source string
	depth  int
}

// walk returns the program of the first call under node.
func (r *scriptWalker) walk(node syntax.Node, in scope) (first string) {
	if r.depth >= maxSyntaxDepth {
		r.truncate()
		return ""
	}
	r.depth++
	defer func() { r.depth-- }()
	r.assignments(node)
	if r.findsSources {
		in.stdin = r.redirectedInput(node, in)
	}
	switch node := node.(type) {
	case *syntax.Stmt:
		in.piped = in.piped || slices.ContainsFunc(node.Redirs, r.feedsOutput)
	case *syntax.BinaryCmd:
		if isPipe(node) {
			return r.pipeline(node, in)
		}
	case *syntax.ProcSubst:
		in.piped = in.piped || node.Op == syntax.CmdOut
	case *syntax.Redirect:
		r.redirection(node)
	case *syntax.CallExpr:
		words := make([]word, len(node.Args))
		for i, arg := range node.Args {
			words[i] = r.word(arg)
		}
		first = r.call(words, in)
	}
	syntax.Walk(node, func(child syntax.Node) bool {
		if child != nil && child != node {
			if name := r.walk(child, in); first == "" {
				first = name
			}
		}
		return child == node
	})
	return first
}

// assignments notes the variables that a node itself sets.
func (r *scriptWalker) assignments(node syntax.Node) {
	switch node := node.(type) {
	case *syntax.Assign:
		if value := r.word(node.Value); node.Name != nil && !node.Naked {
			value.text = node.Name.Value + "=" + value.text
			value.computed = value.computed || node.Append
			r.assign(value)
		}
	case *syntax.DeclClause:
		for _, arg := range node.Args {
			if arg.Name == nil {
				r.builtinAssignments(node.Variant.Value, []word{r.word(arg.Value)})
			} else if arg.Naked {
				r.assign(word{text: arg.Name.Value})
			}
		}
	case *syntax.WordIter:
		r.setVariable(node.Name.Value)
	case *syntax.ParamExp:
		if node.Param != nil && node.Exp != nil && (node.Exp.Op == syntax.AssignUnset || node.Exp.Op == syntax.AssignUnsetOrNull) {
			r.Opaque = r.Opaque || node.Excl
			r.setVariable(node.Param.Value)
		}
	case *syntax.BinaryArithm:
		if name, ok := node.X.(*syntax.Word); ok && node.Op == syntax.Assgn {
			r.assignUnknown(r.word(name))
		}
	}
}

func isPipe(command *syntax.BinaryCmd) bool {
	return command.Op == syntax.Pipe || command.Op == syntax.PipeAll
}

func (r *scriptWalker) pipeline(last *syntax.BinaryCmd, in scope) string {
	var stages []*syntax.Stmt
	for {
		stages = append(stages, last.Y)
		earlier, binary := last.X.Cmd.(*syntax.BinaryCmd)
		if !binary || !isPipe(earlier) || len(last.X.Redirs) > 0 {
			break
		}
		last = earlier
	}
	stages = append(stages, last.X)
	slices.Reverse(stages)
	programs := make([]string, len(stages))
	for i, stage := range stages {
		programs[i] = r.walk(stage, in)
		if in.piped = true; r.findsSources {
			in.stdin = computed()
		}
	}
	if r.reserveFact(programs...) {
		r.Pipelines = append(r.Pipelines, programs)
	}
	return programs[0]
}

func (r *scriptWalker) redirection(node *syntax.Redirect) {
	found := Redirection{Op: node.Op.String()}
	if node.N != nil {
		found.Op = node.N.Value + found.Op
	}
	if node.Op != syntax.Hdoc && node.Op != syntax.DashHdoc && node.Op != syntax.WordHdoc {
		found.Target = r.word(node.Word).text
	}
	if r.reserveFact(found.Target) {
		r.Redirections = append(r.Redirections, found)
	}
}

// feedsOutput reports whether a redirection makes another program's output the input.
func (r *scriptWalker) feedsOutput(node *syntax.Redirect) bool {
	return strings.HasPrefix(node.Op.String(), "<") && (r.word(node.Word).output || r.word(node.Hdoc).output)
}

func (r *scriptWalker) word(node *syntax.Word) (w word) {
	if node == nil {
		return w
	}
	var text, bare strings.Builder
	for _, part := range node.Parts {
		if literal, ok := part.(*syntax.Lit); ok {
			bare.WriteString(literal.Value)
		}
		r.part(&w, &text, part, false)
	}
	if expands(bare.String()) {
		w.computed, w.splits = true, true
	}
	w.text = text.String()
	return w
}

func (r *scriptWalker) part(w *word, text *strings.Builder, part syntax.WordPart, quoted bool) {
	switch part := part.(type) {
	case *syntax.Lit:
		text.WriteString(unescape(part.Value, quoted))
		if w.computed {
			w.literalEnd = text.String()[text.Len()-len(unescape(part.Value, quoted))-len(w.literalEnd):]
		}
		return
	case *syntax.SglQuoted:
		text.WriteString(part.Value)
		if part.Dollar && strings.Contains(part.Value, `\`) {
			w.computed, w.literalEnd = true, ""
		} else if w.computed {
			w.literalEnd = text.String()[text.Len()-len(part.Value)-len(w.literalEnd):]
		}
		return
	case *syntax.DblQuoted:
		for _, inner := range part.Parts {
			r.part(w, text, inner, true)
		}
		return
	case *syntax.CmdSubst, *syntax.ProcSubst:
		w.output = true
	}
	end := min(int(part.End().Offset()), len(r.source))
	start := min(int(part.Pos().Offset()), end)
	written := r.source[start:min(end, start+maxComputedText)]
	text.WriteString(written)
	w.computed, w.literalEnd = true, ""
	w.splits = w.splits || !quoted || strings.Contains(written, "@")
}

// expands reports whether unquoted text is a pattern, a brace expansion, or the $
// of a $'...' string, which is one thing to dash and another to Bash.
func expands(bare string) bool {
	pair := func(open, closing string) bool {
		_, after, found := strings.Cut(bare, open)
		return found && strings.Contains(after, closing)
	}
	return strings.ContainsAny(bare, "*?$") || pair("[", "]") || pair("{", ",") || pair("{", "..")
}

func unescape(literal string, quoted bool) string {
	if !strings.Contains(literal, `\`) {
		return literal
	}
	var text strings.Builder
	for i := 0; i < len(literal); i++ {
		if literal[i] == '\\' && i+1 < len(literal) && (!quoted || strings.IndexByte("$`\"\\", literal[i+1]) >= 0) {
			i++
		}
		text.WriteByte(literal[i])
	}
	return text.String()
}
