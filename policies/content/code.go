package content

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies/content/python"
	"github.com/sallyport-dev/sallyport/policies/shell"
)

// maxShebangBytes is as much of a first line as Linux reads.
const maxShebangBytes = 256

// script is a part that is to be parsed as a shell's.
type script struct {
	*part
	language shell.Language
}

// pythonRun is the base name of a file that is run as Python, and the path of the first script that does so.
type pythonRun struct{ name, from string }

// findCode decides which parts are Python or shell, reads them as such, and adds the code that is found inside them.
func (r *reading) findCode(request Request) {
	program := request.Program
	if r.code != nil {
		r.code.started = true
	}
	if r.code != nil && (program.Cell || program.Language == Python) {
		r.readAs(r.code, shell.Python)
	} else if r.code != nil && program.Language == Shell {
		r.readAs(r.code, cmp.Or(shell.LanguageOf(firstOf(program.Args)), shell.Sh))
	}
	for _, p := range slices.Clone(r.parts) {
		r.addFile(p, p.Path)
	}
	if len(program.Args) > 0 && !program.Cell {
		r.follow(shell.SourcesOfArgs(program.Args), "", true)
	}
	for _, alias := range request.Aliases {
		if shell.LanguageOfName(alias.Name) == shell.Python {
			r.run(alias.Of, shell.Python, alias.Name)
		}
	}
	// The scripts that the request runs come first. Those that are then left are only stored.
	for {
		i := slices.IndexFunc(r.pending, func(s script) bool { return s.started })
		if i < 0 {
			break
		}
		next := r.pending[i]
		r.pending = slices.Delete(r.pending, i, i+1)
		r.parse(next)
	}
	for r.onlyStored = true; len(r.pending) > 0; {
		next := r.pending[0]
		r.pending = r.pending[1:]
		r.parse(next)
	}
	// A file that the request does not hold was read when it was sent, but as Python only if its name said so.
	for _, run := range r.pythonRuns {
		if r.byName[run.name] == nil && path.Ext(run.name) != ".py" {
			r.inline(shell.Source{Language: shell.Python, Origin: shell.Computed}, run.from)
		}
	}
}

func firstOf(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

// addFile reads a part as its first line and its name say, and as any command found so far runs it.
func (r *reading) addFile(p *part, file string) {
	if file == "" {
		return
	}
	name := path.Base(file)
	r.byName[name] = append(r.byName[name], p)
	if line, found := strings.CutPrefix(strings.TrimPrefix(p.data, "\uFEFF"), "#!"); found && p != r.code {
		line, _, _ = strings.Cut(line[:min(len(line), maxShebangBytes)], "\n")
		words := strings.Fields(line)
		for _, word := range words {
			r.readAs(p, shell.LanguageOf(word))
		}
		if len(words) > 1 && shell.LanguageOf(words[0]) == shell.Python {
			// The kernel passes the rest of the line as one argument, which can be -c with its code.
			option := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(line), words[0]))
			r.follow(shell.SourcesOfArgs([]string{words[0], option, file}), file, false)
		}
	}
	r.readAs(p, shell.LanguageOfName(name))
	for _, language := range r.runs[name] {
		p.started = true
		r.readAs(p, language)
	}
}

// run notes that a command runs a file. from is the path of the script that has the command, if any.
func (r *reading) run(file string, language shell.Language, from string) {
	name := path.Base(file)
	if file == "/dev/null" || slices.Contains(r.runs[name], language) {
		return
	}
	if r.runs[name] = append(r.runs[name], language); language == shell.Python {
		r.pythonRuns = append(r.pythonRuns, pythonRun{name, from})
	}
	for _, p := range r.byName[name] {
		p.started = true
		r.readAs(p, language)
	}
}

func (r *reading) readAs(p *part, language shell.Language) {
	// A shell reads an executable file itself, if that is text and names no interpreter.
	if language == shell.Executable && (p.UnreadReason != "" || p.asPython || strings.HasPrefix(p.data, "#!")) {
		return
	}
	switch {
	case language == 0:
	case language == shell.Python && !p.asPython:
		if p.asPython, p.Language = true, Python; r.hasRoom(p) {
			r.setImports(p, python.Scan(p.data))
		}
	case language != shell.Python && !p.asShell:
		p.asShell, p.Language = true, cmp.Or(p.Language, Shell)
		r.pending = append(r.pending, script{p, language})
	}
}

// hasRoom reports whether a part can be parsed. It is unread if the parts before it have used up the limit.
func (r *reading) hasRoom(p *part) bool {
	if r.facts >= maxFacts {
		p.UnreadReason = cmp.Or(p.UnreadReason, TooLarge)
	}
	return p.UnreadReason == ""
}

func (r *reading) setImports(p *part, found python.Imports) {
	p.Imports, p.FromImports, p.Opaque = found.Modules, found.Names, p.Opaque || found.Opaque
	r.facts += len(found.Modules) + len(found.Names)
}

func (r *reading) parse(s script) {
	if !r.hasRoom(s.part) {
		return
	}
	command, sources := shell.SourcesOfScript(s.data, s.language)
	s.Command, s.Opaque = &command, s.Opaque || command.Opaque
	r.facts += (&Item{Command: &command}).facts()
	r.follow(sources, s.Path, s.part == r.code)
}

// follow reads the code that a command runs. hasStdin says that the command's standard input is the request's.
func (r *reading) follow(sources []shell.Source, from string, hasStdin bool) {
	for _, source := range sources {
		switch {
		case source.Origin == shell.FromFile:
			r.run(source.File, source.Language, from)
		case source.Origin != shell.FromStdin:
			r.inline(source, from)
		case !hasStdin:
			source.Origin = shell.Computed
			r.inline(source, from)
		case r.stdin == nil:
		case source.Language == 0:
			r.addFile(r.stdin, source.File)
		default:
			r.stdin.started = true
			r.readAs(r.stdin, source.Language)
		}
	}
}

// inline adds code that a command holds, or computes. Past the limits, one computed script stands for all the rest.
// The item has the path of the file that is written, or else from, that of the script which holds the code.
func (r *reading) inline(source shell.Source, from string) {
	language := cmp.Or(source.Language, shell.LanguageOfName(source.File))
	if r.onlyStored && source.Origin == shell.Computed && (language == shell.Sh || language == shell.Bash) {
		return
	}
	if source.Language != 0 {
		source.File = from
	}
	if r.inlined[source] {
		return
	}
	if r.inlineItems++; r.inlineItems > maxInlineItems || r.inlineBytes+len(source.Text) > maxInlineBytes {
		if source = (shell.Source{Language: shell.Sh, Origin: shell.Computed, File: from}); r.overflowed {
			return
		}
		r.overflowed = true
	}
	r.inlined[source], r.inlineBytes = true, r.inlineBytes+len(source.Text)
	p := &part{Item: Item{Kind: KindCode, Path: source.File, UnreadReason: Computed}}
	if source.Origin != shell.Computed {
		p = newPart(KindCode, source.File, int64(len(source.Text)), []byte(source.Text))
	}
	r.parts = append(r.parts, p)
	switch {
	case source.Language == 0:
		p.written = true
		r.addFile(p, p.Path)
	case source.Origin == shell.FromModule:
		p.Language = Python
		r.setImports(p, python.Module(source.Text))
	default:
		p.started = true
		r.readAs(p, source.Language)
	}
}
