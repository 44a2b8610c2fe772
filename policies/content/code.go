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

// findCode decides which parts are Python or shell, reads them as such, and adds the code that is found inside them.
func (r *reading) findCode(request Request) {
	program := request.Program
	if r.code != nil && (program.Cell || program.Language == Python) {
		r.readAs(r.code, shell.Python)
	} else if r.code != nil && program.Language == Shell {
		r.readAs(r.code, cmp.Or(shell.LanguageOf(firstOf(program.Args)), shell.Sh))
	}
	for _, p := range slices.Clone(r.parts) {
		r.addFile(p)
	}
	if len(program.Args) > 0 && !program.Cell {
		r.follow(shell.SourcesOfArgs(program.Args), true)
	}
	for _, alias := range request.Aliases {
		if languageOfName(alias.Name) == shell.Python {
			r.run(alias.Of, shell.Python)
		}
	}
	for len(r.pending) > 0 {
		next := r.pending[0]
		r.pending = r.pending[1:]
		r.parse(next)
	}
	// A file that the request does not hold was read when it was sent, but as Python only if its name said so.
	for _, name := range r.runOrder {
		if slices.Contains(r.runs[name], shell.Python) && r.byName[name] == nil && path.Ext(name) != ".py" {
			r.inline(shell.Source{Language: shell.Python, Origin: shell.Computed})
		}
	}
}

func firstOf(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func languageOfName(name string) shell.Language {
	switch strings.ToLower(path.Ext(name)) {
	case ".py", ".pyw", ".pyc", ".pyz":
		return shell.Python
	case ".sh":
		return shell.Sh
	case ".bash":
		return shell.Bash
	}
	return 0
}

// addFile reads a part as its first line and its name say, and as any command found so far runs it.
func (r *reading) addFile(p *part) {
	if p.Path == "" {
		return
	}
	name := path.Base(p.Path)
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
			r.follow(shell.SourcesOfArgs([]string{words[0], option, p.Path}), false)
		}
	}
	r.readAs(p, languageOfName(name))
	for _, language := range r.runs[name] {
		r.readAs(p, language)
	}
}

// run notes that a command runs a file.
func (r *reading) run(file string, language shell.Language) {
	name := path.Base(file)
	if file == "/dev/null" || slices.Contains(r.runs[name], language) {
		return
	}
	r.runs[name], r.runOrder = append(r.runs[name], language), append(r.runOrder, name)
	for _, p := range r.byName[name] {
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
	r.follow(sources, s.part == r.code)
}

// follow reads the code that a command runs. hasStdin says that the command's standard input is the request's.
func (r *reading) follow(sources []shell.Source, hasStdin bool) {
	for _, source := range sources {
		switch {
		case source.Origin == shell.FromFile:
			r.run(source.File, source.Language)
		case source.Origin != shell.FromStdin:
			r.inline(source)
		case !hasStdin:
			r.inline(shell.Source{Language: source.Language, Origin: shell.Computed})
		case r.stdin != nil:
			r.readAs(r.stdin, source.Language)
		}
	}
}

// inline adds code that a command holds, or computes. Past the limits, one computed script stands for all the rest.
func (r *reading) inline(source shell.Source) {
	if r.inlined[source] {
		return
	}
	if r.inlineItems++; r.inlineItems > maxInlineItems || r.inlineBytes+len(source.Text) > maxInlineBytes {
		if source = (shell.Source{Language: shell.Sh, Origin: shell.Computed}); r.inlined[source] {
			return
		}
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
		r.addFile(p)
	case source.Origin == shell.FromModule:
		p.Language = Python
		r.setImports(p, python.Module(source.Text))
	default:
		r.readAs(p, source.Language)
	}
}
