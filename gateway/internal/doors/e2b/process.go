package e2b

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

type terminal struct {
	Size client.TerminalSize `json:"size"`
}

type startRequest struct {
	Process struct {
		Program string            `json:"cmd"`
		Args    []string          `json:"args"`
		Env     map[string]string `json:"envs"`
		Cwd     string            `json:"cwd"`
	} `json:"process"`
	Terminal *terminal `json:"pty"`
	// Stdin is open unless it is set to false.
	Stdin *bool `json:"stdin"`
}

// translate returns the same request in the terms of REST, but for its user and its time-out.
func (r startRequest) translate(sandbox client.Sandbox, loginShell bool) client.Request {
	args := r.Process.Args
	if !loginShell && r.Process.Program == "/bin/bash" && len(args) == 3 && args[0] == "-l" && args[1] == "-c" {
		args = args[1:]
	}
	body := client.Request{
		Command: slices.Concat([]string{r.Process.Program}, args), Env: r.Process.Env, Cwd: resolve(sandbox, r.Process.Cwd),
		StreamStdin: new(r.Terminal != nil || r.Stdin == nil || *r.Stdin),
	}
	if r.Terminal != nil {
		body.TTY, body.TTYSize = true, r.Terminal.Size
	}
	return body
}

// startProcess starts every command in the background, since the SDKs may leave one and connect to it again.
func (d *door) startProcess(k *call, asked startRequest, send sender) error {
	body := asked.translate(k.description, d.Settings.LoginShell)
	body.User = k.user()
	if milliseconds := k.Request().Header.Get("Connect-Timeout-Ms"); milliseconds != "" {
		body.Limits.Timeout = milliseconds + "ms"
	}
	process, output, err := d.Service.StartProcess(k.ctx, k.who, k.id, body)
	if err != nil {
		return err
	}
	return relay(k, process, output, send)
}

// selector names a process.
type selector struct {
	PID uint32 `json:"pid"`
}

type processRequest struct {
	Process selector `json:"process"`
}

func (d *door) followProcess(k *call, asked processRequest, send sender) error {
	process, err := k.sandbox.RunningProcess(asked.Process.PID)
	if err != nil {
		return err
	}
	output, err := process.Follow()
	if err != nil {
		return err
	}
	return relay(k, process, output, send)
}

// relay sends a process's start, output and end.
func relay(k *call, process *sandboxes.Exec, output *sandboxes.Cursor, send sender) error {
	defer output.Close()
	k.share.Close() // the service has charged for the process
	event := func(name string, value object) error { return send(object{"event": object{name: value}}) }
	streams := map[byte]string{sandboxes.Stdout: "stdout", sandboxes.Stderr: "stderr"}
	if process.Describe().TTY {
		streams = map[byte]string{sandboxes.Stdout: "pty", sandboxes.Stderr: "pty"}
	}
	for err := event("start", object{"pid": process.Number()}); ; err = event("keepalive", object{}) {
		if err != nil {
			return err
		}
		waiting, cancel := context.WithTimeout(k.ctx, keepAlive)
		err = output.Read(waiting, func(c sandboxes.Chunk) error { return event("data", object{streams[c.Stream]: c.Data}) })
		cancel()
		switch {
		case err == nil:
			return endEvent(*process.Describe().Result, *process.ExitCode(), event)
		case errors.Is(err, sandboxes.ErrFellBehind):
			return connect.NewError(connect.CodeDataLoss, sandboxes.ErrFellBehind)
		case k.ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded):
			return err
		}
	}
}

func endEvent(result client.Result, code int, event func(string, object) error) error {
	switch runner.Status(result.Status) { //nolint:exhaustive // the others have an exit code
	case runner.StatusTimeout:
		return connect.NewError(connect.CodeDeadlineExceeded, errors.New(result.Detail))
	case runner.StatusCancelled:
		return connect.NewError(connect.CodeUnavailable, errors.New(result.Detail))
	}
	status := fmt.Sprintf("exit status %d", code)
	end := object{"exitCode": code, "exited": result.ExitCode != nil, "status": status}
	if result.Detail != "" {
		status += ": " + result.Detail
	}
	if code != 0 {
		end["error"] = status
	}
	return event("end", end)
}

// listProcesses leaves out the variables, whose values are not kept.
func listProcesses(k *call, _ struct{}) (object, error) {
	processes, size := []object{}, 0
	for _, process := range k.sandbox.RunningProcesses() {
		command := process.Describe().Command
		for _, arg := range command {
			size += len(arg)
		}
		processes = append(processes, object{"pid": process.Number(), "config": object{"cmd": command[0], "args": command[1:], "cwd": process.WorkDir()}})
	}
	return object{"processes": processes}, k.share.ReserveResponse(k.ctx, int64(size))
}

// onProcess answers with an empty message once act has succeeded.
func onProcess(k *call, which selector, act func(*sandboxes.Exec) error) (object, error) {
	process, err := k.sandbox.RunningProcess(which.PID)
	if err == nil {
		err = act(process)
	}
	if problem.Is(err, "process_ended") {
		_, err = k.sandbox.RunningProcess(which.PID)
	}
	return object{}, err
}

type inputRequest struct {
	Process selector `json:"process"`
	Input   struct {
		Stdin    []byte `json:"stdin"`
		Terminal []byte `json:"pty"`
	} `json:"input"`
}

func sendInput(k *call, asked inputRequest) (object, error) {
	data := base64.StdEncoding.EncodeToString(append(asked.Input.Stdin, asked.Input.Terminal...))
	return write(k, asked.Process, client.ProcessInput{Data: data, Encoding: client.EncodingBase64})
}

func closeStdin(k *call, asked processRequest) (object, error) {
	return write(k, asked.Process, client.ProcessInput{Close: true})
}

func write(k *call, which selector, input client.ProcessInput) (object, error) {
	return onProcess(k, which, func(process *sandboxes.Exec) error {
		err := process.Send(k.ctx, input)
		if p, ok := errors.AsType[*problem.Error](err); ok && p.Code == "stdin_closed" {
			p.Detail = "the command takes no input: it was not started with stdin set to true, or its input was closed"
		}
		return err
	})
}

type signalRequest struct {
	Process selector `json:"process"`
	// Signal is a name such as SIGNAL_SIGKILL, or a number.
	Signal any `json:"signal"`
}

func (r signalRequest) name() (string, error) {
	switch r.Signal {
	case "SIGNAL_SIGKILL", float64(sandboxes.SIGKILL):
		return "SIGKILL", nil
	case "SIGNAL_SIGTERM", float64(sandboxes.SIGTERM):
		return "SIGTERM", nil
	}
	return "", problem.Invalid("/signal", "want SIGNAL_SIGTERM or SIGNAL_SIGKILL")
}

func sendSignal(k *call, asked signalRequest) (object, error) {
	name, err := asked.name()
	if err != nil {
		return nil, err
	}
	return onProcess(k, asked.Process, func(process *sandboxes.Exec) error { return process.Signal(k.ctx, client.ProcessSignal{Signal: name}) })
}

type resizeRequest struct {
	Process  selector `json:"process"`
	Terminal terminal `json:"pty"`
}

func resize(k *call, asked resizeRequest) (object, error) {
	return onProcess(k, asked.Process, func(process *sandboxes.Exec) error { return process.SetTerminal(asked.Terminal.Size) })
}
