package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
)

// The PATH and HOME that a program gets unless the image or the caller sets others.
const (
	DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	DefaultHome = "/tmp"
)

// WithEnv returns the command as it is when it runs with env: opaque, if a variable makes a
// shell or the loader run other code. image holds the variables that the signed image sets.
func (c Command) WithEnv(env, image map[string]string) Command {
	for name, value := range env {
		imageValue, inImage := image[name]
		fromImage := inImage && imageValue == value
		switch {
		case name == "HOME":
			c.Opaque = c.Opaque || !fromImage && value != DefaultHome && c.readsStartupFiles()
		case name == "PATH":
			c.Opaque = c.Opaque || !everyEntry(value, func(dir string) bool {
				return isDefaultDir(dir) || isImagePath(dir) && slices.Contains(strings.Split(image[name], ":"), dir)
			})
		case fromImage && strings.HasPrefix(name, "LD_"):
			// The image's libraries are signed with its programs.
			c.Opaque = c.Opaque || !everyEntry(strings.ReplaceAll(value, " ", ":"), isImagePath)
		default:
			c.Opaque = c.Opaque || runsOtherCode(name)
		}
	}
	return c
}

// runsOtherCode reports whether a variable names code, or where to find code, for a shell or the loader.
func runsOtherCode(name string) bool {
	switch name {
	case "BASH_ENV", "ENV", "ZDOTDIR", "FPATH", "BASH_LOADABLES_PATH", "GCONV_PATH", "PATH",
		"SHELLOPTS", "BASHOPTS", "BASH_ALIASES", "BASH_CMDS",
		"PROMPT_COMMAND", "PS0", "PS1", "PS2", "PS4", "MAILPATH", // Command substitutions in these are run.
		"SSH_CLIENT", "SSH2_CLIENT": // With one of these, "bash -c" reads ~/.bashrc.
		return true
	}
	return strings.HasPrefix(name, "BASH_FUNC_") || strings.HasPrefix(name, "LD_")
}

func everyEntry(list string, ok func(string) bool) bool {
	return !slices.ContainsFunc(strings.Split(list, ":"), func(entry string) bool { return !ok(entry) })
}

func isDefaultDir(dir string) bool { return slices.Contains(strings.Split(DefaultPath, ":"), dir) }

// isImagePath reports whether a path is absolute, and outside the folders to which every caller can write.
func isImagePath(name string) bool {
	below := path.Clean(name) + "/"
	return path.IsAbs(name) && !strings.HasPrefix(below, runner.Workspace+"/") && !strings.HasPrefix(below, "/tmp/")
}

// readsStartupFiles reports whether a call may be a login or interactive shell, which runs files in HOME.
func (c *Command) readsStartupFiles() bool {
	return slices.ContainsFunc(c.Calls, func(call Call) bool {
		_, isShell := shells[call.Program]
		return (isShell || call.Program == "exec") && slices.ContainsFunc(call.Args, func(arg string) bool {
			short := strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--")
			return arg == "--login" || short && strings.ContainsAny(arg, "li")
		})
	})
}

// setVariable notes that the command sets a variable, to a value that is not known.
func (r *commandParser) setVariable(name string) {
	r.setsHome = r.setsHome || name == "HOME"
	r.Opaque = r.Opaque || runsOtherCode(name)
}

// assign reads a word of the form NAME or NAME=VALUE, as env and export take it.
func (r *commandParser) assign(w word) {
	name, value, hasValue := strings.Cut(w.text, "=")
	switch {
	case w.replacesName || w.computed && (!hasValue || strings.ContainsAny(name, "$`*?[{\\")):
		r.Opaque = true // It could be any variable.
	case name == "PATH" && !w.computed && (!hasValue || everyEntry(value, isDefaultDir)):
	default:
		name, _, _ = strings.Cut(strings.TrimSuffix(name, "+"), "[")
		r.setVariable(name)
	}
}

// builtinAssignments notes the variables that a shell's builtin sets.
func (r *commandParser) builtinAssignments(program string, args []word) {
	switch program {
	case "export", "readonly", "declare", "typeset", "local":
		for _, arg := range args {
			// A name reference lets a later assignment reach any variable.
			r.Opaque = r.Opaque || program != "export" && strings.HasPrefix(arg.text, "-") && strings.Contains(arg.text, "n")
			r.assign(arg)
		}
	case "read", "getopts", "mapfile", "readarray", "let":
		for i, arg := range args {
			isPrompt := program == "read" && i > 0 && strings.HasPrefix(args[i-1].text, "-") && strings.HasSuffix(args[i-1].text, "p")
			if !isPrompt && (program != "getopts" || i == 1) {
				r.assignUnknown(arg)
			}
		}
	case "printf":
		if len(args) > 1 && args[0].text == "-v" {
			r.assignUnknown(args[1])
		} else if len(args) > 0 && strings.HasPrefix(args[0].text, "-v") {
			r.assignUnknown(word{text: args[0].text[2:], computed: args[0].computed})
		}
	}
}

// assignUnknown reads a word that names a variable whose value comes from elsewhere.
func (r *commandParser) assignUnknown(w word) {
	r.assign(w)
	r.setVariable(w.text)
}
