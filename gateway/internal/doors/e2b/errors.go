package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// writeError responds so that the SDKs raise the right exception, with the whole message.
func writeError(k *call, kind kind, p *problem.Error) {
	rest.SetErrorHeaders(k.Response().Header(), p)
	status := httpStatus(kind, p)
	// Each of these fails only if the client has disconnected.
	switch {
	case kind == rpc || kind == unserved && k.Request().Header.Get("Connect-Protocol-Version") != "":
		_ = connect.NewErrorWriter().Write(k.Response(), k.Request(), rpcError(p))
	case kind == interpreter:
		_ = k.String(status, message(p))
	default:
		_ = rest.Reply(k.Context, status, object{"code": status, "message": message(p)})
	}
}

// object is a JSON object in a response.
type object = map[string]any

// notRunning reports whether the problem is that the sandbox has gone, or is paused.
func notRunning(p *problem.Error) bool {
	return p.Status == http.StatusGone || p.Code == "sandbox_not_found" || p.Code == "sandbox_paused"
}

func httpStatus(kind kind, p *problem.Error) int {
	switch {
	case notRunning(p) && kind == control:
		return http.StatusNotFound
	case notRunning(p):
		return http.StatusBadGateway
	case p.Status == http.StatusUnauthorized || p.Status == http.StatusTooManyRequests:
	case kind == interpreter && (p.Status < http.StatusInternalServerError || p.Status == http.StatusNotImplemented):
		return http.StatusNotFound // the interpreter's SDK drops the message of any other status but 502
	case p.Status == http.StatusConflict && p.Code != codeAlreadyPaused:
		return http.StatusBadRequest // the SDKs take a 409 to mean that there was nothing to do
	}
	return p.Status
}

// rpcError never says "unavailable" of the gateway, since the SDKs then drop the message and report that the sandbox has gone.
func rpcError(p *problem.Error) *connect.Error {
	code := cmp.Or(map[int]connect.Code{
		http.StatusBadRequest:            connect.CodeInvalidArgument,
		http.StatusUnauthorized:          connect.CodeUnauthenticated,
		http.StatusForbidden:             connect.CodePermissionDenied,
		http.StatusNotFound:              connect.CodeNotFound,
		http.StatusConflict:              connect.CodeFailedPrecondition,
		http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument,
		http.StatusTooManyRequests:       connect.CodeResourceExhausted,
		http.StatusNotImplemented:        connect.CodeUnimplemented,
	}[p.Status], connect.CodeInternal)
	switch {
	case notRunning(p):
		code = connect.CodeUnavailable
	case p.Code == "wrong_file_type":
		code = connect.CodeInvalidArgument
	}
	return connect.NewError(code, errors.New(message(p)))
}

// optionFor returns the SDK's name for a field of the REST request, and that field.
func optionFor(field string) (option, within string) {
	for _, names := range [][2]string{
		{"/ttl", "timeoutMs"}, {"/limits/timeout", "timeoutMs"}, {"/egress", "network.allowOut"}, {"/container/network", "network.allowOut"},
		{"/env", "envs"}, {"/tags", "metadata"}, {"/image", "template"}, {"/profile", "template"}, {"/snapshot", "template"},
		{"/user", "user"}, {"/cwd", "cwd"},
	} {
		if request.Within(field, names[0]) {
			return names[1], names[0]
		}
	}
	return "", ""
}

// message words a problem for a user of the SDKs. A denial lists each violation, with its fix.
func message(p *problem.Error) string {
	d := p.Decision
	if p.Code != client.CodeDenied || d.Asked() {
		reworded := *p
		if option, field := optionFor(p.Field); option != "" {
			reworded.Detail = strings.Replace(p.Detail, field, option, 1)
		}
		return reworded.Text()
	}
	lines := []string{"Sallyport's policy denied this request (decision " + d.ID + "):"}
	for _, v := range d.Violations {
		if lines = append(lines, "  "+v.Rule+": "+v.Message); v.Hint != "" {
			lines = append(lines, "    fix: "+fixFor(v, d.Action))
		}
	}
	return problem.Printable(strings.Join(lines, "\n"))
}

func fixFor(v policies.Violation, action string) string {
	switch option, _ := optionFor(v.Field); {
	case v.Rule == "network.none":
		return "name each host in network.allowOut, in place of a range of addresses"
	case v.Rule == "limits.ttl" && action == policies.ActionRenew:
		return "set a shorter timeoutMs; the ceiling counts from the sandbox's creation"
	case v.Rule == "limits.timeout":
		return "set a timeoutMs within the ceiling, or 0 to let the command run for as long as the sandbox lives"
	case v.Rule == "image.verified":
		return "as the template, give a name from e2b.templates in the gateway's configuration, a signed image, or a snapshot's id"
	case option != "":
		return option + ": " + v.Hint
	}
	return v.Hint
}
