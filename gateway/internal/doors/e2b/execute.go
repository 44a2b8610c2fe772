package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const python = "python"

type executeRequest struct {
	Code     string            `json:"code"`
	Context  string            `json:"context_id"`
	Language string            `json:"language"`
	Env      map[string]string `json:"env_vars"`
}

func languageOf(given string) string {
	name := strings.ToLower(strings.TrimSpace(given))
	return cmp.Or(map[string]string{"": python, "js": "javascript", "ts": "typescript"}[name], name)
}

// program is the exec for code in another language than Python, which keeps nothing from one call to the next.
func (r executeRequest) program(sandbox client.Sandbox) client.Request {
	body := client.Request{Env: r.Env, Cwd: resolve(sandbox, "")}
	if language := languageOf(r.Language); language == "bash" {
		body.Command = []string{"/bin/bash", "-c", r.Code}
	} else {
		body.Language, body.Code = language, cmp.Or(r.Code, "\n")
	}
	return body
}

func (d *door) execute(k *call) error {
	var asked executeRequest
	if err := k.readJSON(&asked); err != nil {
		return err
	}
	if asked.Context != "" && asked.Language != "" {
		return problem.Invalid("/language", "give a context or a language, not both")
	}
	ctx, stream, err := k.sandbox.OpenStream(k.ctx, k.who.Principal, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	lines := newLineStream(k.Response())
	defer lines.stop()
	observer := sandboxes.Observer{Stdout: lines.stdout, Stderr: lines.stderr, Decided: func(decision.Decision) { lines.begin() }}
	var result sandboxes.Result
	var number int
	if languageOf(asked.Language) == python {
		result, number, err = k.sandbox.CellIn(ctx, k.who, cmp.Or(asked.Context, sandboxes.DefaultContext), cmp.Or(asked.Code, "\n"), asked.Env, observer)
	} else {
		result, err = d.Service.Exec(ctx, k.who, k.id, asked.program(k.description), observer)
	}
	if lines.stop(); err != nil && !k.Response().Committed {
		return err
	} else if err != nil {
		lines.send(errorLine("SandboxError", message(d.refuse(k, err)), ""))
		return nil
	}
	for _, line := range resultLines(result, number) {
		lines.send(line)
	}
	return nil
}

func errorLine(name, value, traceback string) object {
	return object{"type": "error", "name": name, "value": value, "traceback": traceback}
}

// resultLines returns what follows the output of a cell, or of other code if number is 0.
func resultLines(result sandboxes.Result, number int) (lines []object) {
	if result.Resumed != nil {
		lines = append(lines, outputLine("stderr", sandboxes.Note(result.Resumed.Detail)))
	}
	var failure object
	for _, display := range result.Displays {
		if display[runner.DisplayRole] == runner.RoleError {
			failure = errorLine(display["name"], display["value"], display["traceback"])
		} else {
			lines = append(lines, resultLine(display))
		}
	}
	switch {
	case result.Status != runner.StatusExited:
		name := map[runner.Status]string{runner.StatusTimeout: "TimeoutError", runner.StatusCPULimit: "TimeoutError", runner.StatusOutOfMemory: "MemoryError"}[result.Status]
		traceback, _ := failure["traceback"].(string)
		failure = errorLine(cmp.Or(name, "SandboxError"), result.Detail, traceback)
	case failure == nil && (result.ExitCode != 0 || result.Interpreter == runner.InterpreterEnded):
		failure = errorLine("ExitError", strings.TrimSuffix(fmt.Sprintf("exit status %d: %s", result.ExitCode, result.Detail), ": "), "")
	case result.Detail != "":
		lines = append(lines, outputLine("stderr", sandboxes.Note(result.Detail)))
	}
	if failure != nil {
		lines = append(lines, failure)
	}
	if number > 0 {
		lines = append(lines, object{"type": "number_of_executions", "execution_count": number})
	}
	return append(lines, object{"type": "end_of_execution"})
}

// resultLine takes a display from the sandbox, which chooses its keys and its values.
func resultLine(display map[string]string) object {
	formats := map[string]string{
		"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
		"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf", "application/javascript": "javascript",
	}
	line, extra := object{"type": "result", "is_main_result": display[runner.DisplayRole] == runner.RoleValue}, map[string]string{}
	for mediaType, value := range display {
		switch format := formats[mediaType]; {
		case format != "":
			line[format] = value
		case mediaType == "application/json" && json.Valid([]byte(value)):
			line["json"] = json.RawMessage(value)
		case mediaType != runner.DisplayRole:
			extra[mediaType] = value
		}
	}
	if len(extra) > 0 {
		line["extra"] = extra
	}
	return line
}

type contextRequest struct {
	Language string `json:"language"`
	Cwd      string `json:"cwd"`
}

func describeContext(c sandboxes.Context) object {
	return object{"id": c.ID, "language": python, "cwd": c.WorkDir}
}

func createContext(k *call) error {
	var asked contextRequest
	if err := k.readJSON(&asked); err != nil {
		return err
	}
	if languageOf(asked.Language) != python {
		return notServed("contexts of other languages than Python", "give runCode the language, and keep state in files")
	}
	created, err := k.sandbox.CreateContext(resolve(k.description, asked.Cwd))
	if err != nil {
		return err
	}
	return rest.Reply(k.Context, http.StatusOK, describeContext(created))
}

func listContexts(k *call) error {
	list := []object{}
	for _, c := range k.sandbox.Contexts() {
		list = append(list, describeContext(c))
	}
	return rest.Reply(k.Context, http.StatusOK, list)
}

func endContext(remove bool) func(*call) error {
	return func(k *call) error {
		return k.done(k.sandbox.EndContext(k.ctx, k.who, k.Request().PathValue("context"), remove))
	}
}
