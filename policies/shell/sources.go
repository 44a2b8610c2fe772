package shell

import (
	"cmp"
	"path"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Language is how code is read.
type Language int

// The languages that are told apart.
const (
	// Executable is a file that is started by its own name, so that its first line decides.
	Executable Language = iota + 1
	Python
	Sh
	Bash
)

// Origin is where the code of a [Source] comes from.
type Origin int

// The origins.
const (
	// FromStdin is the standard input that the whole command has.
	FromStdin Origin = iota
	// FromText is the source's Text, and FromModule the Python module that Text names.
	FromText
	FromModule
	// FromFile is the source's File.
	FromFile
	// Computed is code that exists only once the command runs, or that a limit kept from being found.
	Computed
)

// Source is code that a command gives to Python or to a shell. The text of "sh -c" is none, since it is part of the [Command].
// A Source with no Language is a file that the command writes, which is FromText, FromStdin or Computed.
type Source struct {
	Language   Language
	Origin     Origin
	Text, File string
}

// SourcesOfArgs returns the sources of a command that is started without a shell.
func SourcesOfArgs(argv []string) []Source {
	r := newCommandParser()
	r.findsSources = true
	r.call(literalWords(argv), scope{})
	return r.finishSources()
}

// SourcesOfScript is [ParseScript] for a script in Sh or Bash, and also returns its sources.
func SourcesOfScript(script string, language Language) (Command, []Source) {
	r := newCommandParser()
	r.findsSources = true
	r.script(script, scope{bash: language == Bash})
	return r.finish(), r.finishSources()
}

// LanguageOf returns the language that a program interprets, or 0.
func LanguageOf(program string) Language {
	name := path.Base(program)
	if shell, isShell := shells[name]; isShell {
		return shellLanguage(shell.bash || shell.ownSyntax)
	}
	for _, prefix := range []string{"python", "pypy"} {
		// A version may follow, with letters for the build, as in python3.13t.
		if version, found := strings.CutPrefix(name, prefix); found && strings.Trim(version, "0123456789.dmtuw") == "" {
			return Python
		}
	}
	return 0
}

// LanguageOfName returns the language that a file's name gives it, or 0.
func LanguageOfName(name string) Language {
	switch strings.ToLower(path.Ext(name)) {
	case ".py", ".pyw", ".pyc", ".pyz":
		return Python
	case ".sh":
		return Sh
	case ".bash":
		return Bash
	}
	return 0
}

func shellLanguage(bash bool) Language {
	if bash {
		return Bash
	}
	return Sh
}

func (r *commandParser) finishSources() []Source {
	for i, s := range r.sources {
		if s.Origin == FromStdin && r.replacesStdin {
			r.sources[i].Origin = Computed
		}
	}
	if r.Truncated {
		r.sources = append(r.sources, Source{Language: Sh, Origin: Computed})
	}
	return r.sources
}

func (r *commandParser) addSource(language Language, s Source) {
	if s.Language = language; len(r.sources) == maxCommandFacts {
		r.truncate()
	} else {
		r.sources = append(r.sources, s)
	}
}

func computed() *Source { return &Source{Origin: Computed} }

func (in scope) input() Source { return *cmp.Or(in.stdin, &Source{Origin: FromStdin}) }

// fileSource is the code in the file that a word names.
func fileSource(file word, in scope) Source {
	switch name := path.Clean(file.text); {
	case file.computed:
		// Files are matched by base name, so the folder need not be known.
		if _, base := path.Split(file.literalEnd); !file.splits && base != file.literalEnd && path.Ext(base) == ".py" && !strings.HasPrefix(file.text, "-") {
			return Source{Origin: FromFile, File: base}
		}
	case name == "/dev/stdin" || name == "/dev/fd/0" || name == "/proc/self/fd/0":
		return in.input()
	case name == "/dev/null" || !strings.HasPrefix(name, "/dev/") && !strings.HasPrefix(name, "/proc/"):
		return Source{Origin: FromFile, File: name}
	}
	return *computed()
}

func textSource(origin Origin, w word) Source {
	if w.computed {
		return *computed()
	}
	return Source{Origin: origin, Text: w.text}
}

// callSources notes the code that a call runs. s is what [scriptOf] made of it.
func (r *commandParser) callSources(words []word, s script, wraps bool, in scope) {
	program, args := words[0].text, words[1:]
	if strings.Contains(program, "/") {
		r.addSource(Executable, Source{Origin: FromFile, File: program})
	}
	switch language := shellLanguage(s.bash); {
	case s.file != nil && s.file.computed:
		// Like any script that the request does not hold, this makes the command opaque.
		if s.piped {
			r.addSource(language, *computed())
		}
	case s.file != nil:
		r.addSource(language, fileSource(*s.file, in))
	case s.stdin:
		r.addSource(language, in.input())
	case s.unknown && s.text == "":
		r.addSource(language, *computed())
	case LanguageOf(program) == Python:
		if source, runs := pythonSource(args, in); runs {
			r.addSource(Python, source)
		}
	case !wraps:
		r.launchedSources(path.Base(program), args, in)
	}
	r.copiedFiles(path.Base(program), args, in)
}

// pythonSource reads Python's own arguments. runs is false if it only prints its help or version.
func pythonSource(args []word, in scope) (source Source, runs bool) {
	for len(args) > 0 && !args[0].computed && strings.HasPrefix(args[0].text, "-") && args[0].text != "-" {
		option := args[0].text
		if args = args[1:]; option == "--" {
			break
		}
		letters := strings.TrimLeft(option[1:], "bBdEIOPqRsStuv3")
		switch {
		case letters == "":
			continue
		case option == "--version" || strings.HasPrefix(option, "--help") || strings.ContainsAny(letters[:1], "hV?"):
			return source, false
		case option == "--check-hash-based-pycs":
			letters = "X"
		case !strings.ContainsAny(letters[:1], "cmWX"):
			// With -i Python goes on to read its input past any error, and with -x it skips a line.
			return *computed(), true
		}
		value := word{text: letters[1:]}
		if value.text == "" && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		switch {
		case letters[0] == 'c':
			return textSource(FromText, value), true
		case letters[0] == 'm':
			return textSource(FromModule, value), true
		case value.splits:
			return *computed(), true
		}
	}
	if len(args) == 0 || args[0].text == "-" {
		return in.input(), true
	}
	return fileSource(args[0], in), true
}

// redirectedInput returns the standard input that the calls under a node have, and notes the files that it writes.
func (r *scriptWalker) redirectedInput(node syntax.Node, in scope) *Source {
	switch node := node.(type) {
	case *syntax.FuncDecl, *syntax.CmdSubst, *syntax.ProcSubst, *syntax.CoprocClause:
		return computed()
	case *syntax.Stmt:
		outer := in.stdin
		for _, redirect := range node.Redirs {
			if redirect.N == nil && strings.HasPrefix(redirect.Op.String(), "<") || redirect.N != nil && strings.Trim(redirect.N.Value, "0") == "" {
				in.stdin = new(r.inputOf(redirect, in))
			}
		}
		var words []word
		if call, isCall := node.Cmd.(*syntax.CallExpr); isCall && len(call.Args) > 0 && len(node.Redirs) > 0 {
			for _, arg := range call.Args {
				words = append(words, r.word(arg))
			}
		}
		r.replacesStdin = r.replacesStdin || in.stdin != outer && len(words) == 1 && words[0].text == "exec"
		r.writtenFiles(node, words, in)
	}
	return in.stdin
}

func (r *scriptWalker) inputOf(redirect *syntax.Redirect, in scope) Source {
	switch redirect.Op { //nolint:exhaustive // the others copy a descriptor, or write
	case syntax.RdrIn, syntax.RdrInOut:
		return fileSource(r.word(redirect.Word), in)
	case syntax.WordHdoc:
		return textSource(FromText, r.word(redirect.Word))
	case syntax.Hdoc, syntax.DashHdoc:
		return hereDocument(redirect)
	}
	return *computed()
}

func hereDocument(redirect *syntax.Redirect) Source {
	var text strings.Builder
	for _, part := range cmp.Or(redirect.Hdoc, &syntax.Word{}).Parts {
		literal, isLiteral := part.(*syntax.Lit)
		if !isLiteral {
			return *computed()
		}
		text.WriteString(literal.Value)
	}
	body := text.String()
	if delimiter := redirect.Word.Lit(); delimiter != "" && !strings.Contains(delimiter, `\`) {
		body = strings.NewReplacer(`\\`, `\`, `\$`, `$`, "\\`", "`", "\\\n", "").Replace(body)
	}
	if redirect.Op == syntax.DashHdoc {
		text.Reset()
		for line := range strings.Lines(body) {
			text.WriteString(strings.TrimLeft(line, "\t"))
		}
		body = text.String()
	}
	return Source{Origin: FromText, Text: body}
}
