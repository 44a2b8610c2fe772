// Package shell finds which programs a command or a shell script starts, without running it.
package shell

import (
	"path"
	"slices"
	"unicode/utf8"
)

// Limits on parsing a command. Reaching one makes the command truncated and opaque.
const (
	maxShellBytes = 256 << 10
	// maxSyntaxCost bounds the syntax trees of all of a command's scripts. See [syntaxCost].
	maxSyntaxCost = 1 << 16
	// maxCommandWords counts a word again for each wrapper that passes it on.
	maxCommandWords = 1 << 16
	// maxCommandFacts bounds the calls, pipelines and redirections together.
	maxCommandFacts = 2048
	// maxCommandBytes bounds the text in those, as encoded in JSON.
	maxCommandBytes     = 512 << 10
	maxProgramListBytes = 16 << 10
	maxCallDepth        = 16
	maxSyntaxDepth      = 1000
)

// Command is what can be known about a command before it runs. It is a second
// line of defence: any program can start another, and the container is the boundary.
type Command struct {
	// Programs holds the sorted base names of all the calls' programs.
	Programs []string `json:"programs"`
	Calls    []Call   `json:"calls"`
	// Pipelines holds, for each pipeline, the program of each stage.
	Pipelines    [][]string    `json:"pipelines"`
	Redirections []Redirection `json:"redirections"`
	// Opaque says that the command may start programs that are not listed here.
	Opaque bool `json:"opaque"`
	// Truncated says that the command is over a limit, so that the lists may lack even programs that it names literally.
	Truncated bool `json:"truncated"`
}

// Call is one start of a program, or of a shell's builtin. A wrapper such as env
// is one call, and what it starts is another.
type Call struct {
	Program string `json:"program"`
	// Args leaves out the program. A part that is computed stands as it was written.
	Args []string `json:"args"`
	// PipedScript marks a shell that runs another program's output.
	PipedScript bool `json:"piped_script"`
}

// Redirection is one such as "> out.txt". A here-document's text is left out.
type Redirection struct {
	Op     string `json:"op"`
	Target string `json:"target"`
}

// ParseArgs reads a command that is started without a shell.
func ParseArgs(argv []string) Command {
	r := newCommandParser()
	r.call(literalWords(argv), scope{})
	return r.finish()
}

func literalWords(argv []string) []word {
	words := make([]word, len(argv))
	for i, arg := range argv {
		words[i] = word{text: arg}
	}
	return words
}

// ParseScript reads a script for sh.
func ParseScript(source string) Command {
	r := newCommandParser()
	r.script(source, scope{})
	return r.finish()
}

// Interpreter stands for code in a language that is not parsed. Rules see one
// call of its interpreter and Opaque unset, as they do for "python3 main.py".
func Interpreter(program string) Command {
	r := newCommandParser()
	r.record(Call{Program: path.Base(program)}, nil)
	return r.finish()
}

// word is one argument.
type word struct {
	text string
	// computed says that the shell will expand text. splits says that it may become any number of arguments.
	computed, splits bool
	// output says that it holds, or names a pipe from, another program's output.
	output bool
	// replacesName says that xargs or find will put other text into it, ahead of any "=".
	replacesName bool
	// literalEnd is the text after the last part that the shell computes, if there is such a part.
	literalEnd string
}

// scope is what a call inherits from the commands around it.
type scope struct {
	depth int
	piped bool
	bash  bool
	// stdin is what a call reads as its standard input, or nil if that is the whole command's.
	stdin *Source
}

type commandParser struct {
	Command
	setsHome bool
	// sources are kept only if findsSources is set. replacesStdin says that exec gives the shell another standard input.
	findsSources, replacesStdin bool
	sources                     []Source
	// These count towards the limits.
	facts, bytes, programBytes, words, syntaxCost int
}

func newCommandParser() *commandParser {
	return &commandParser{Command: Command{Programs: []string{}, Calls: []Call{}, Pipelines: [][]string{}, Redirections: []Redirection{}}}
}

func (r *commandParser) finish() Command {
	r.Opaque = r.Opaque || r.setsHome && r.readsStartupFiles()
	return r.Command
}

func (r *commandParser) truncate() { r.Opaque, r.Truncated = true, true }

// reserveFact counts one more call, pipeline or redirection, and reports whether it is within the limits.
func (r *commandParser) reserveFact(texts ...string) bool {
	r.facts++
	for _, text := range texts {
		r.bytes += jsonSize(text)
	}
	fits := r.facts <= maxCommandFacts && r.bytes <= maxCommandBytes
	if !fits {
		r.truncate()
	}
	return fits
}

// jsonSize is an upper bound on the size of a string in a JSON list.
func jsonSize(text string) int {
	size := len(text) + len(`"",`)
	for _, c := range text {
		switch {
		case c == '"' || c == '\\' || c == '\n' || c == '\t':
			size++
		case c < ' ' || c == '<' || c == '>' || c == '&' || c == '\u2028' || c == '\u2029' || c == utf8.RuneError:
			size += len(`\u0000`) - 1
		}
	}
	return size
}

// record adds a call. It lists the program even when the call itself is over the limits.
func (r *commandParser) record(call Call, args []word) {
	if i, listed := slices.BinarySearch(r.Programs, call.Program); !listed {
		if r.programBytes += jsonSize(call.Program); r.programBytes > maxProgramListBytes {
			r.truncate()
			return
		}
		r.Programs = slices.Insert(r.Programs, i, call.Program)
	}
	call.Args = texts(args)
	r.bytes += jsonSize(call.Program)
	if r.reserveFact(call.Args...) {
		r.Calls = append(r.Calls, call)
	}
}

// call records a call and whatever it starts. It returns the innermost program's name.
func (r *commandParser) call(words []word, in scope) string {
	if len(words) == 0 {
		return ""
	}
	in.depth++
	if r.words += len(words); r.words > maxCommandWords || in.depth > maxCallDepth {
		r.truncate()
		return ""
	}
	if words[0].computed {
		r.Opaque = true
		return ""
	}
	call, args := Call{Program: path.Base(words[0].text)}, words[1:]
	source := scriptOf(call.Program, args, in)
	call.PipedScript = source.piped
	r.record(call, args)
	r.builtinAssignments(call.Program, args)
	r.Opaque = r.Opaque || source.unknown
	if source.text != "" {
		in.bash = source.bash
		r.script(source.text, in)
	}
	started, known := r.startedBy(call.Program, args)
	r.Opaque = r.Opaque || !known
	if r.findsSources {
		r.callSources(words, source, slices.ContainsFunc(started, func(inner []word) bool { return len(inner) > 0 }), in)
	}
	innermost := call.Program
	for _, inner := range started {
		if name := r.call(inner, in); name != "" && call.Program != "find" {
			innermost = name
		}
	}
	return innermost
}

func texts(words []word) []string {
	all := make([]string, len(words))
	for i, w := range words {
		all[i] = w.text
	}
	return all
}
