package shell

import (
	"slices"
	"strings"
)

// wrapper describes a program that starts the command in its arguments. An option
// that is not listed could take a value, so it makes the command opaque.
type wrapper struct {
	// flags and valued are the short options without and with a value.
	flags, valued string
	// long holds the long options, between spaces. One that needs a value ends in "=".
	long string
	// operands is how many arguments come between the options and the command.
	// assignments says that NAME=VALUE words may come there too.
	operands    int
	assignments bool
}

var wrappers = map[string]wrapper{
	"env":     {flags: "i0v", valued: "uC", long: " ignore-environment null debug unset= chdir= ", assignments: true},
	"timeout": {flags: "vfp", valued: "sk", long: " foreground preserve-status verbose signal= kill-after= ", operands: 1},
	"xargs":   {flags: "0rtxpo", valued: "adEILnPs", long: " null no-run-if-empty verbose exit arg-file= delimiter= max-args= max-procs= max-chars= "},
	"nice":    {flags: "0123456789", valued: "n", long: " adjustment= "},
	"ionice":  {flags: "t", valued: "cn", long: " ignore class= classdata= "},
	"stdbuf":  {valued: "ioe", long: " input= output= error= "},
	"setsid":  {flags: "cfw", long: " ctty fork wait "},
	"time":    {flags: "apqv", valued: "fo", long: " append portability quiet verbose format= output= "},
	"sudo":    {flags: "EHnSbk", valued: "ug", long: " preserve-env non-interactive user= group= ", assignments: true},
	"doas":    {flags: "EHnSbk", valued: "ug", long: " preserve-env non-interactive user= group= ", assignments: true},
	"exec":    {flags: "cl", valued: "a"},
	"command": {flags: "p"},
	"taskset": {flags: "ac", long: " all-tasks cpu-list ", operands: 1},
	"nohup":   {},
	"builtin": {},
	"busybox": {},
	"coproc":  {},
}

// startedBy returns the commands that a call starts, and whether those are all.
func (r *commandParser) startedBy(program string, args []word) (commands [][]word, known bool) {
	switch program {
	case "find":
		return startedByFind(args)
	case "alias", "hash", "enable":
		return nil, len(args) == 0 // They change what a name means.
	case "su", "runuser", "chroot", "nsenter", "unshare", "flock", "watch", "script", "strace", "parallel", "setpriv", "prlimit", "chrt":
		return nil, false
	case "command":
		if len(args) > 0 && strings.EqualFold(args[0].text, "-v") {
			return nil, true
		}
	}
	w, wraps := wrappers[program]
	if !wraps {
		return nil, true
	}
	command, values, known := w.unwrap(args)
	for w.assignments && len(command) > 0 && isAssignment(command[0]) {
		r.assign(command[0])
		command = command[1:]
	}
	if program == "xargs" && len(command) > 0 {
		if marker, replaces := values['I']; replaces {
			command, known = markComputed(command, marker.text), !marker.computed
		} else {
			command = append(slices.Clone(command), word{text: "{}", computed: true, splits: true})
		}
	}
	return [][]word{command}, known
}

// unwrap returns the command, with any assignments before it, and the values of the short options.
func (w wrapper) unwrap(args []word) (command []word, values map[byte]word, known bool) {
	values = map[byte]word{}
	for len(args) > 0 && strings.HasPrefix(args[0].text, "-") {
		if args[0].text == "--" {
			args = args[1:]
			break
		}
		used := w.option(args, values)
		if used == 0 || used > len(args) || args[0].computed || args[used-1].splits {
			return nil, nil, false
		}
		args = args[used:]
	}
	for range min(w.operands, len(args)) {
		if args[0].computed {
			return nil, nil, false
		}
		args = args[1:]
	}
	return args, values, true
}

func isAssignment(w word) bool {
	name, _, found := strings.Cut(w.text, "=")
	return found && !w.splits && !strings.ContainsAny(name, "$`")
}

// option returns how many arguments the first one takes up, or 0 if it is unknown.
func (w wrapper) option(args []word, values map[byte]word) int {
	text := args[0].text
	if long, isLong := strings.CutPrefix(text, "--"); isLong {
		name, _, joined := strings.Cut(long, "=")
		switch needsValue := strings.Contains(w.long, " "+name+"= "); {
		case needsValue && !joined:
			return 2
		case needsValue || strings.Contains(w.long, " "+name+" "):
			return 1
		}
		return 0
	}
	for i := 1; i < len(text); i++ {
		switch valued := strings.IndexByte(w.valued, text[i]) >= 0; {
		case valued && i+1 < len(text):
			values[text[i]] = word{text: text[i+1:]}
			return 1
		case valued:
			values[text[i]] = args[min(1, len(args)-1)]
			return 2
		case strings.IndexByte(w.flags, text[i]) < 0:
			return 0
		}
	}
	return 1
}

func startedByFind(args []word) (commands [][]word, known bool) {
	known = !slices.ContainsFunc(args, func(w word) bool { return w.splits })
	for {
		start := slices.IndexFunc(args, func(w word) bool {
			return w.text == "-exec" || w.text == "-execdir" || w.text == "-ok" || w.text == "-okdir"
		})
		if start < 0 {
			return commands, known
		}
		args = args[start+1:]
		end := 0
		for end < len(args) && args[end].text != ";" && (args[end].text != "+" || end == 0 || args[end-1].text != "{}") {
			end++
		}
		commands, args = append(commands, markComputed(args[:end], "{}")), args[end:]
	}
}

// markComputed marks the words in which a program will replace marker.
func markComputed(words []word, marker string) []word {
	words = slices.Clone(words)
	for i := range words {
		if before, _, found := strings.Cut(words[i].text, marker); found {
			words[i].computed, words[i].literalEnd = true, ""
			words[i].replacesName = words[i].replacesName || !strings.Contains(before, "=")
		}
	}
	return words
}
