package shell

import (
	"slices"
	"strings"
)

// launcher describes a program that starts a command, as a wrapper does, but whose command is no part of the [Command].
type launcher struct {
	// subcommand must come first, if there is one. valued holds the options that take a value, between spaces.
	subcommand, valued string
	// operands is how many arguments come between the options and the command.
	operands int
}

const (
	uvOptions = "-p --python -w --with --with-editable --with-requirements --from --extra --no-extra --group --no-group --only-group " +
		"--package --project --directory --env-file --config-file --cache-dir --color --index --default-index -i --index-url " +
		"--extra-index-url -f --find-links --index-strategy --resolution --prerelease --exclude-newer --link-mode " +
		"--python-platform --python-preference -P --upgrade-package --reinstall-package --refresh-package -C --config-setting"
	condaOptions = "-n --name -p --prefix -r --root-prefix --cwd -e --env"
)

var launchers = map[string]launcher{
	"uv":         {subcommand: "run", valued: uvOptions},
	"uvx":        {valued: uvOptions},
	"poetry":     {subcommand: "run", valued: "-C --directory -P --project"},
	"pipenv":     {subcommand: "run", valued: "--python --pypi-mirror"},
	"pdm":        {subcommand: "run", valued: "-p --project --venv -c --config"},
	"hatch":      {subcommand: "run", valued: "-e --env -p --project"},
	"rye":        {subcommand: "run", valued: "--pyproject"},
	"pixi":       {subcommand: "run", valued: "-e --environment --manifest-path"},
	"conda":      {subcommand: "run", valued: condaOptions},
	"mamba":      {subcommand: "run", valued: condaOptions},
	"micromamba": {subcommand: "run", valued: condaOptions},
	"flock":      {valued: "-w --wait --timeout -E --conflict-exit-code", operands: 1},
	"chroot":     {valued: "--userspec --groups", operands: 1},
	"runuser":    {valued: "-u --user -g --group -G --supp-group"},
	"strace":     {valued: "-e -o -p -s -u -E -P"},
	"unshare":    {valued: "-R --root -w --wd -S --setuid -G --setgid"},
}

// skipOptions returns the arguments from the first operand on. An option that is not in valued is taken to have no value.
func skipOptions(args []word, valued string) []word {
	for len(args) > 0 && isOption(args[0]) {
		if len(args) > 1 && strings.Contains(" "+valued+" ", " "+args[0].text+" ") {
			args = args[1:]
		}
		args = args[1:]
	}
	return args
}

// launchedBy returns the command that a known launcher starts, if there is one.
func launchedBy(program string, args []word) []word {
	if script, found := commandOption(args); found && (program == "su" || program == "runuser" || program == "script") {
		return []word{{text: "sh"}, {text: "-c"}, script}
	}
	l, known := launchers[program]
	if !known {
		return nil
	}
	if l.subcommand != "" {
		if args = skipOptions(args, l.valued); len(args) == 0 || args[0].text != l.subcommand {
			return nil
		}
		args = args[1:]
	}
	command := skipOptions(args, l.valued)
	options := texts(args[:len(args)-len(command)])
	if command = command[min(l.operands, len(command)):]; len(command) == 0 {
		return nil
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(options, func(option string) bool { return slices.Contains(names, option) })
	}
	switch first := command[0].text; {
	case program == "flock" && (first == "-c" || first == "--command"):
		return append([]word{{text: "sh"}, {text: "-c"}}, command[1:]...)
	case program == "uv" && has("-m", "--module"):
		return append([]word{{text: "python"}, {text: "-m"}}, command...)
	case program == "uv" && (first == "-" || has("-s", "--script", "--gui-script")):
		return append([]word{{text: "python"}}, command...)
	}
	return command
}

// commandOption returns the value of -c or --command, wherever it stands.
func commandOption(args []word) (value word, found bool) {
	for i, arg := range args {
		text, long := strings.CutPrefix(arg.text, "--command=")
		short := false
		if !long && isOption(arg) {
			text, short = strings.CutPrefix(strings.TrimLeft(arg.text[1:], "aeflmpqP"), "c")
		}
		switch {
		case (arg.text == "--command" || short && text == "") && i+1 < len(args):
			return args[i+1], true
		case long || short:
			arg.text = text
			return arg, true
		}
	}
	return value, false
}

// launchedSources notes the code that a program other than a wrapper may start. It leaves the [Command] as it is.
func (r *commandParser) launchedSources(program string, args []word, in scope) {
	outer, setsHome := r.Command, r.setsHome
	r.Command = Command{}
	if command := launchedBy(program, args); len(command) > 0 && !command[0].computed {
		r.call(command, in)
	} else if program != "eval" {
		r.literalSources(args, in)
	}
	truncated := r.Truncated
	if r.Command, r.setsHome = outer, setsHome; truncated {
		r.addSource(Sh, *computed())
	}
}

// literalSources notes the code that is written out after any word that names a language.
// Nothing else counts, since the word may be no program, as in "which python3".
func (r *commandParser) literalSources(args []word, in scope) {
	var parsed string
	for i, arg := range args {
		language := LanguageOf(arg.text)
		if language == 0 {
			continue
		}
		// Reading options takes time for each word that follows.
		if i+1 < len(args) && strings.IndexAny(args[i+1].text, "-+") == 0 {
			if r.words += len(args) - i; r.words > maxCommandWords {
				r.truncate()
				return
			}
		}
		if language == Python {
			if source, runs := pythonSource(args[i+1:], in); runs && (source.Origin == FromText || source.Origin == FromModule) {
				r.addSource(Python, source)
			}
		} else if text := shellScript(args[i+1:], in.piped).text; text != "" && text != parsed {
			parsed, in.bash = text, language == Bash
			r.script(text, in)
		}
	}
}
