package request

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// field is a member of a body, and whether the caller set it.
type field struct {
	name string
	set  bool
}

func refuse(why string, unwanted ...field) error {
	for _, f := range unwanted {
		if f.set {
			return problem.Invalid(f.name, "%s", why)
		}
	}
	return nil
}

// checkShape refuses the fields that mean nothing for an action, since to ignore one would mislead.
func checkShape(action string, body client.Request) error {
	limits := body.Limits
	process := []field{{"/background", body.Background}, {"/tty", body.TTY}, {"/stream_stdin", body.StreamStdin != nil && *body.StreamStdin}}
	sandbox := []field{{"/ttl", body.TTL != ""}, {"/ports", len(body.Ports) > 0}, {"/snapshot", body.Snapshot != ""}}
	fixed := refuse("this is fixed when the sandbox is created", append([]field{
		{"/image", body.Image != ""}, {"/profile", body.Profile != ""}, {"/egress", len(body.Egress) > 0},
		{"/secrets", len(body.Secrets) > 0}, {"/caches", len(body.Caches) > 0}, {"/container", !reflect.ValueOf(body.Container).IsZero()},
		{"/limits/memory", limits.Memory != ""}, {"/limits/swap", limits.Swap != ""}, {"/limits/disk", limits.Disk != ""},
		{"/limits/cpus", limits.CPUs != nil}, {"/limits/pids", limits.PIDs != nil},
	}, sandbox...)...)
	switch action {
	case policies.ActionCreate:
		return refuse("a new sandbox has no program; send this to its exec route", append([]field{
			{"/code", body.Code != ""}, {"/language", body.Language != ""}, {"/command", len(body.Command) > 0},
			{"/stdin", body.Stdin != ""}, {"/collect", len(body.Collect) > 0}, {"/cwd", body.Cwd != ""},
		}, process...)...)
	case policies.ActionExec:
		return cmp.Or(fixed, checkProgram(body),
			refuse("nobody waits for the files of a process in the background; read them when it has ended", field{"/collect", body.Background && len(body.Collect) > 0}))
	case Cell:
		return cmp.Or(fixed,
			refuse("a cell is Python code for an interpreter that is already running; do this in the code, or use an exec", append([]field{
				{"/command", len(body.Command) > 0}, {"/language", !strings.EqualFold(strings.TrimSpace(body.Language), "python")},
				{"/stdin", body.Stdin != ""}, {"/env", len(body.Env) > 0}, {"/cwd", body.Cwd != ""}, {"/user", body.User != ""},
				{"/limits/open_files", limits.OpenFiles != nil},
			}, process...)...),
			refuse("there is nothing to run; send Python code", field{"/code", body.Code == ""}))
	}
	return cmp.Or(
		refuse("only a sandbox has a ttl; a run has /limits/timeout", sandbox[0]),
		refuse("this needs a sandbox; create one first", append(sandbox, process...)...), checkProgram(body))
}

func checkProgram(body client.Request) error {
	switch hasCode, hasCommand := body.Code != "", len(body.Command) > 0; {
	case hasCode && hasCommand:
		return problem.Invalid("/command", "send either code or command, not both")
	case !hasCode && !hasCommand:
		return problem.Invalid("/code", "there is nothing to run; send code with its language, or command")
	case hasCommand && body.Language != "":
		return problem.Invalid("/language", "only code has a language; a command names its own program")
	}
	return nil
}
