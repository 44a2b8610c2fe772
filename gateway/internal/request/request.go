// Package request parses what a caller sent, once, into the form that the gate
// decides on. It refuses what is malformed and leaves what is unsafe to policy.
package request

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

// Parsed is a validated request, in the form that all doors share.
type Parsed struct {
	// Facts and Command are what policy sees.
	Facts   policies.Request
	Command shell.Command
	// The rest is content, which policy sees only by name and size.
	Script []byte
	Stdin  []byte
	Env    map[string]string
	Files  map[string][]byte
	Tags   audit.Tags
	// Nonce is the random part of the script's name, if it has one. It differs each time the same request is sent.
	Nonce string
	// TTYSize is zero where the request gives none.
	TTYSize client.TerminalSize
}

// Parser has the languages and caches that the operator declared.
type Parser struct {
	Languages map[string]config.Language
	Caches    map[string]config.Cache
}

// New returns a request with nothing set. A door fills it in with the Set methods, which validate.
func New() Parsed {
	return Parsed{Env: map[string]string{}, Facts: policies.Request{Program: runner.Program{WorkDir: runner.Workspace}}}
}

// Cell stands in the place of an action, for an exec that is a cell.
const Cell = "cell"

// Parse parses the REST body of a run, a create, an exec or a [Cell].
func (p Parser) Parse(action string, body client.Request) (Parsed, error) {
	if action == Cell {
		body.Language = cmp.Or(body.Language, "python")
	}
	if err := checkShape(action, body); err != nil {
		return Parsed{}, err
	}
	r := New()
	err := cmp.Or(
		r.SetProfile(body.Profile), r.SetImage(body.Image), p.SetCaches(&r, body.Caches), r.SetEnv(body.Env),
		parseFiles(&r, body), parseStdin(&r, body), parseCollect(&r, body), r.SetEgress(body.Egress),
		parseLimits(&r.Facts.Limits, body.Limits), r.SetTTL(body.TTL), parseContainer(&r, body.Container),
		parseProcess(&r, body), r.SetPorts(body.Ports), r.SetSecrets(body.Secrets), r.SetTags(body.Tags),
	)
	switch {
	case err != nil:
		return Parsed{}, err
	case body.Code != "":
		err = p.parseCode(&r, action, body)
	case len(body.Command) > 0:
		err = r.SetCommand(body.Command)
	}
	return r, err
}

func (p Parser) parseCode(r *Parsed, action string, body client.Request) error {
	if len(body.Code) > MaxSourceBytes {
		return problem.New(http.StatusRequestEntityTooLarge, "source_too_large", "/code is larger than 256 KiB; move data into files").At("/code")
	}
	name := strings.ToLower(strings.TrimSpace(body.Language))
	language, ok := p.Languages[name]
	if !ok {
		return problem.Invalid("/language", "%q is not a language here; use one of %s",
			problem.Shorten(body.Language), strings.Join(slices.Sorted(maps.Keys(p.Languages)), ", "))
	}
	code := body.Code
	if name == "shell" {
		// A shell reads a byte order mark and carriage returns as parts of words.
		code = strings.ReplaceAll(strings.TrimPrefix(code, string(byteOrderMark)), "\r\n", "\n")
		r.Command = shell.ParseScript(code)
	} else {
		r.Command = shell.Interpreter(language.Command[0])
	}
	r.Script = []byte(code)
	program := &r.Facts.Program
	program.Language, program.ScriptBytes, program.Args = name, int64(len(code)), slices.Clone(language.Command)
	if program.Cell = action == Cell; program.Cell {
		return nil
	}
	file := language.File
	if action == policies.ActionExec || r.occupies(file) {
		// The script must replace none of the caller's files, nor the script of another exec.
		r.Nonce = strings.ToLower(rand.Text()[:8])
		file = "." + r.Nonce + "-" + file
	}
	program.Script = runner.Workspace + "/" + file
	program.Args = append(program.Args, program.Script)
	return nil
}

// occupies reports whether one of the request's files is at name, or below it.
func (r *Parsed) occupies(name string) bool {
	return slices.ContainsFunc(r.Facts.Program.Files, func(file runner.File) bool { return Within(file.Path, name) })
}

// SetCommand makes args the program.
func (r *Parsed) SetCommand(args []string) error {
	if len(args) == 0 || args[0] == "" {
		return problem.Invalid("/command/0", "name the program to run")
	}
	if len(args) > maxArguments {
		return problem.Invalid("/command", "more than %d arguments", maxArguments)
	}
	for i, arg := range args {
		if err := checkText(item("/command", i), arg, maxArgumentBytes); err != nil {
			return err
		}
	}
	r.Facts.Program.Args, r.Command = args, shell.ParseArgs(args)
	return nil
}

// SetTags adds to the request's tags.
func (r *Parsed) SetTags(tags map[string]string) (err error) {
	if r.Tags, err = r.Tags.With(tags); err != nil {
		return problem.Invalid("/tags", "%v", err)
	}
	return nil
}

// EndContext returns the cell that has no code, and ends the interpreter of a context.
func (p Parser) EndContext(name string) (Parsed, error) {
	r := New()
	r.Facts.Program.Context, r.Facts.Program.EndContext = name, true
	err := p.parseCode(&r, Cell, client.Request{Language: "python"})
	return r, err
}
