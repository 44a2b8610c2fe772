package shell

import (
	"slices"
	"strings"
)

// script is the shell source that a call runs, if it runs any.
type script struct {
	text string
	bash bool
	// unknown says that the shell may run more than text. piped says that another program writes the script.
	unknown, piped bool
	// file names the script, or else stdin says that it is read from standard input.
	file  *word
	stdin bool
}

// shells says how each shell's scripts are read. A shell with a syntax of its own is parsed as Bash, and may run more than that shows.
var shells = map[string]struct{ bash, ownSyntax bool }{
	"sh": {}, "dash": {}, "ash": {},
	"bash": {bash: true}, "rbash": {bash: true}, "ksh": {bash: true}, "mksh": {bash: true},
	"zsh": {ownSyntax: true}, "fish": {ownSyntax: true}, "csh": {ownSyntax: true}, "tcsh": {ownSyntax: true},
}

func scriptOf(program string, args []word, in scope) script {
	if shell, isShell := shells[program]; isShell {
		s := shellScript(args, in.piped)
		s.bash, s.unknown = shell.bash || shell.ownSyntax, s.unknown || shell.ownSyntax
		return s
	}
	switch program {
	case "eval":
		s := script{bash: in.bash, unknown: true, piped: slices.ContainsFunc(args, func(w word) bool { return w.output })}
		if !slices.ContainsFunc(args, func(w word) bool { return w.computed }) {
			s.text = strings.Join(texts(args), " ")
		}
		return s
	case ".", "source":
		return scriptFile(args, in.piped)
	case "trap":
		if len(args) > 0 && args[0].text == "--" {
			args = args[1:]
		}
		if len(args) > 0 && (args[0].computed || len(args) > 1 && !strings.HasPrefix(args[0].text, "-")) {
			s := scriptText(args[0])
			s.bash = in.bash
			return s
		}
	}
	return script{}
}

// shellScript reads a shell's own arguments.
func shellScript(args []word, piped bool) script {
	var inline, stdin bool
	for len(args) > 0 && !args[0].computed && strings.IndexAny(args[0].text, "-+") == 0 {
		option := args[0].text
		args = args[1:]
		if option == "--" || option == "-" {
			break
		}
		values := 0
		switch {
		case option == "--version" || option == "--help":
			return script{}
		case option == "--rcfile" || option == "--init-file":
			return script{unknown: true, piped: piped}
		case !strings.HasPrefix(option, "--"):
			inline = inline || strings.Contains(option, "c")
			stdin = stdin || strings.Contains(option, "s")
			values = strings.Count(strings.ToLower(option), "o")
		}
		if values > len(args) || slices.ContainsFunc(args[:values], func(w word) bool { return w.splits }) {
			return script{unknown: true, piped: piped}
		}
		args = args[values:]
	}
	switch {
	case inline && len(args) > 0:
		return scriptText(args[0])
	case stdin:
		return scriptFile(nil, piped)
	}
	return scriptFile(args, piped)
}

func scriptText(source word) script {
	if source.computed {
		return script{unknown: true, piped: source.output}
	}
	return script{text: source.text}
}

// scriptFile is a script in the file that args names, or else on standard input.
func scriptFile(args []word, piped bool) script {
	if len(args) == 0 {
		return script{unknown: true, piped: piped, stdin: true}
	}
	file := args[0]
	stdin := file.computed || strings.HasPrefix(file.text, "/dev/") || strings.HasPrefix(file.text, "/proc/")
	return script{unknown: true, piped: piped && stdin || strings.HasPrefix(file.text, "<("), file: &args[0]}
}
