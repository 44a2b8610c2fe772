package guest

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// maxPatterns bounds the work of checking the names that a guest returns.
const maxPatterns = 16 << 10

// wireProgram takes from env only the variables that the program names.
func (c *client) wireProgram(p runner.Program, env map[string]string) (*wire.Program, error) {
	request := &wire.Program{
		Language: p.Language, Args: p.Args, Collect: p.Collect, TTY: p.TTY, User: p.User,
		CPUTimeMS: p.Limits.CPUTimeMS, OpenFiles: p.Limits.OpenFiles, CollectBytes: p.Limits.CollectBytes,
	}
	for _, name := range p.Env {
		if name == "" || strings.Contains(name, "=") {
			return nil, fmt.Errorf("%w: %q cannot name a variable", fs.ErrInvalid, name)
		}
		request.Env = append(request.Env, name+"="+env[name])
	}
	hasNUL := func(s string) bool { return strings.Contains(s, "\x00") }
	if len(p.Args) == 0 || slices.ContainsFunc(p.Args, hasNUL) || slices.ContainsFunc(request.Env, hasNUL) {
		return nil, fmt.Errorf("%w: a program needs a command, and no NUL in it or in a variable", fs.ErrInvalid)
	}
	err := cmp.Or(checkUser(p.User), c.requireVersion3(request.NeedsVersion3()))
	if err != nil {
		return nil, err
	}
	if request.WorkDir, err = resolvePath(cmp.Or(p.WorkDir, runner.Workspace)); err != nil {
		return nil, err
	}
	if p.Script != "" {
		request.Script, err = resolvePath(p.Script)
	}
	return request, err
}

// checkUser accepts USER, USER:GROUP and the empty string.
func checkUser(user string) error {
	parts := strings.Split(user, ":")
	if user != "" && (len(parts) > 2 || slices.Contains(parts, "") || !validText(user)) {
		return fmt.Errorf("%w: a user is spelled USER or USER:GROUP", fs.ErrInvalid)
	}
	return nil
}

func wireControl(c runner.Control) *wire.Control {
	return &wire.Control{Signal: int64(c.Signal), Rows: int64(c.Rows), Cols: int64(c.Cols)}
}

// encodeRun returns the request for a run, and the contents that follow it.
func (c *client) encodeRun(p runner.Program, streams runner.IO) (encoded []byte, contents [][]byte, err error) {
	if l := p.Limits; min(l.TimeoutMS, l.CPUTimeMS, l.OpenFiles, l.OutputBytes) <= 0 {
		return nil, nil, fmt.Errorf("%w: the limits on wall time, CPU time, open files and output must all be positive", fs.ErrInvalid)
	}
	if len(strings.Join(p.Collect, "/")) > maxPatterns {
		return nil, nil, fmt.Errorf("%w: the patterns to collect pass %d bytes", fs.ErrInvalid, maxPatterns)
	}
	request, err := c.wireProgram(p, streams.Env)
	if err != nil {
		return nil, nil, err
	}
	request.Stdin, request.Announce, request.Last = streams.Stdin != nil, streams.Started != nil, streams.Last
	request.Main = streams.Main
	if p.Cell {
		if p.TTY || p.Script != "" || p.StdinBytes > 0 || p.StdinStreamed {
			return nil, nil, fmt.Errorf("%w: a cell has no terminal, script or standard input", fs.ErrInvalid)
		}
		request.Cell, request.Code, request.Stdin = true, string(streams.Script), false
		if request.Context, request.EndContext = p.Context, p.EndContext; p.Context != "" && c.version < 4 {
			return nil, nil, runner.ErrOldGuest
		}
	}
	if !c.legacy {
		request.TimeoutMS, request.OutputWaitMS = p.Limits.TimeoutMS, runner.MaxOutputWait.Milliseconds()
		request.HostCPU = c.cpuCounter() != nil
	}
	select {
	case control := <-streams.Controls:
		request.First = *wireControl(control)
	default:
	}
	for _, file := range p.Files {
		name, err := resolvePath(file.Path)
		if err != nil {
			return nil, nil, fmt.Errorf("%w: %q is not a file's path", fs.ErrInvalid, file.Path)
		}
		if file.Mode&^int64(fs.ModePerm) != 0 {
			return nil, nil, fmt.Errorf("%w: the mode of %q has more than permission bits", fs.ErrInvalid, file.Path)
		}
		request.Files, request.Modes = append(request.Files, name), append(request.Modes, file.Mode)
		contents = append(contents, streams.Files[file.Path])
	}
	if !slices.ContainsFunc(request.Modes, func(mode int64) bool { return mode != 0 }) {
		request.Modes = nil
	}
	if err := c.requireVersion3(request.NeedsVersion3()); err != nil {
		return nil, nil, err
	}
	if p.Script != "" {
		contents = append(contents, streams.Script)
	}
	if encoded = wire.Encode(request); len(encoded) > wire.MaxRequest {
		return nil, nil, fmt.Errorf("%w: arguments, variables, names and a cell's code pass %d bytes", fs.ErrInvalid, wire.MaxRequest)
	}
	return encoded, contents, nil
}
