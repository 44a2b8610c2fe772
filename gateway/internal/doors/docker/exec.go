package docker

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
)

// execRequest is the body of an exec's create call.
type execRequest struct {
	user, workDir string
	cmd, env      []string
	detachKeys    string
	privileged    bool
	stdin         bool
	framing       framing
	size          sandboxes.TerminalSize
}

func decodeExec(body []byte) (*execRequest, error) {
	r := &execRequest{}
	return r, fields{
		"Cmd": words(&r.cmd), "Env": texts(&r.env), "WorkingDir": text(&r.workDir),
		"User": text(&r.user), "Privileged": boolean(&r.privileged),
		"Tty": boolean(&r.framing.tty), "ConsoleSize": consoleSize(&r.size),
		"AttachStdin": boolean(&r.stdin), "AttachStdout": boolean(&r.framing.stdout), "AttachStderr": boolean(&r.framing.stderr),
		// docker-py spells it in lower case.
		"DetachKeys": text(&r.detachKeys), "detachKeys": r.readDetachKeys,
		// The client says at the start whether it detaches.
		"Detach": ignored, "Container": ignored,
	}.decode(body)
}

func (r *execRequest) readDetachKeys(at string, value jsontext.Value) error {
	if isEmpty(value) {
		return nil
	}
	return text(&r.detachKeys)(at, value)
}

// builder takes the variables out of the request, so that they do not outlive the exec's start.
// It shows policy a user or a privilege that the exec asks for.
func (r *execRequest) builder(inherited []string) sandboxes.ExecBuilder {
	env := r.env
	r.env = nil
	return func(in *admission.Container) (request.Parsed, error) {
		if len(env) > maxSettings {
			return request.Parsed{}, problem.Invalid("--env", "more than %d variables", maxSettings)
		}
		if len(r.user) > maxNameBytes {
			return request.Parsed{}, problem.Invalid("--user", "longer than %d bytes", maxNameBytes)
		}
		parsed, err := programRequest(r.cmd, cmp.Or(r.workDir, in.Spec.Program.WorkDir), slices.Concat(inherited, env), r.framing.tty)
		parsed.Facts.Container = policies.RequestContainer{User: ifSet(r.user), Privileged: ifSet(r.privileged)}
		return parsed, cmp.Or(checkWorkDir(r.workDir), err)
	}
}

func createExec(k *call) error {
	var size sandboxes.Size
	r, err := admission.Compute(k.ctx, func() (*execRequest, error) {
		size = sandboxes.SizeOf(k.body)
		return decodeExec(k.body)
	})
	if err == nil {
		_, err = parseDetachKeys(r.detachKeys)
	}
	if err != nil {
		return err
	}
	config := sandboxes.ExecConfig{Size: size, Stdin: r.stdin, Description: r}
	e, err := k.sandbox.CreateExec(k.ctx, k.who, config, r.builder(settingsOf(k.sandbox).env))
	if err != nil {
		return err
	}
	return rest.Reply(k, http.StatusCreated, object{"Id": e.ID})
}

// execStart is the body of an exec's start call.
type execStart struct {
	detach  bool
	framing framing
	size    sandboxes.TerminalSize
}

func (s *execStart) decode(body []byte) error {
	if len(body) == 0 {
		return nil
	}
	return fields{
		"Detach": boolean(&s.detach), "Tty": boolean(&s.framing.tty), "ConsoleSize": consoleSize(&s.size),
		// dockerode sends its own options along.
		"hijack": ignored, "stream": ignored, "stdin": ignored, "stdout": ignored, "stderr": ignored,
	}.decode(body)
}

func startExec(k *call) error {
	r := k.exec.Description.(*execRequest)
	start := execStart{framing: r.framing, size: r.size}
	if err := k.compute(func() error { return start.decode(k.body) }); err != nil {
		return err
	}
	// A half-close must not cancel anything.
	ctx, stream, err := k.openStream(context.WithoutCancel(k.ctx), start.framing.tty)
	if err != nil {
		return err
	}
	defer stream.Close()
	output, err := k.exec.Start(ctx, k.who, start.detach, start.size)
	if err != nil {
		return err
	}
	defer output.Close()
	if start.detach {
		return k.NoContent(http.StatusOK)
	}
	a := attachment{framing: start.framing, stream: stream, output: output}
	if r.stdin {
		keys, _ := parseDetachKeys(r.detachKeys) // checked when the exec was created
		a.setInput(k.exec.Input, true, r.framing.tty, keys)
	}
	return a.serve(ctx, k)
}

func resizeExec(k *call) error { return k.resize(k.exec.Process) }

func inspectExec(k *call) error {
	e, r := k.exec, k.exec.Description.(*execRequest)
	if err := k.share.ReserveResponse(k.ctx, int64(e.RequestBytes)); err != nil {
		return err
	}
	// In this order, an exec that ends meanwhile is never shown as stopped with no exit code.
	running, code := e.Running(), e.ExitCode()
	return rest.Reply(k, http.StatusOK, object{
		"ID": e.ID, "ContainerID": e.Sandbox.ID, "Running": running && code == nil, "ExitCode": code, "Pid": 0,
		"OpenStdin": r.stdin, "OpenStdout": r.framing.stdout, "OpenStderr": r.framing.stderr, "CanRemove": false, "DetachKeys": r.detachKeys,
		"ProcessConfig": object{"tty": r.framing.tty, "entrypoint": r.cmd[0], "arguments": r.cmd[1:], "privileged": false, "user": r.user},
	})
}
