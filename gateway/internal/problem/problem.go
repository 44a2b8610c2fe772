// Package problem turns errors into responses that are safe to show a caller.
//
// Only text that was written for callers leaves the gateway. Any other error,
// which may hold the engine's words or a host path, stays in [Error.Cause] for
// the operator's log.
package problem

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner"
)

// statusClientGone is the customary status of a request whose caller has left.
const statusClientGone = 499

// Error is a problem for the caller, with its cause for the operator. The fields are those of [client.Problem].
type Error struct {
	Status, RetryAfter  int
	Code, Detail, Field string
	// Decision is set if one was recorded: a denial, or an allow that could not be carried out.
	Decision *decision.Decision
	Cause    error
}

func (e *Error) Error() string { return e.Detail + " (" + e.Code + ")" }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// New makes a problem. Its detail reaches the caller and the audit log.
func New(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Detail: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// Invalid is a 400 about the value at a JSON pointer.
func Invalid(field, format string, args ...any) *Error {
	return New(http.StatusBadRequest, "invalid_field", "%s: %s", field, fmt.Sprintf(format, args...)).At(field)
}

// Denied is the 403 of a denial. Its detail has every violation, for clients that show nothing else.
func Denied(d decision.Decision) *Error {
	verdict, reasons := "policy denied the request", []string{}
	for _, violation := range slices.Concat(d.Violations, d.Asks) {
		reasons = append(reasons, violation.Rule+": "+violation.Message)
	}
	if d.Asked() {
		verdict = "the request needs a person's approval"
	}
	if d.Approval != nil {
		reasons = append(reasons, d.Approval.Advice())
	}
	return New(http.StatusForbidden, client.CodeDenied, "%s: %s", verdict, strings.Join(reasons, "; ")).Retry(d.RetryAfter).Under(d)
}

// At names the field at fault.
func (e *Error) At(field string) *Error { e.Field = field; return e }

// Retry says after how many seconds to try again.
func (e *Error) Retry(seconds int) *Error { e.RetryAfter = seconds; return e }

// Because keeps the cause for the operator.
func (e *Error) Because(cause error) *Error { e.Cause = cause; return e }

// Under attaches the decision that was recorded.
func (e *Error) Under(d decision.Decision) *Error { e.Decision = &d; return e }

// Is reports whether err is a problem with that code.
func Is(err error, code string) bool {
	p, ok := errors.AsType[*Error](err)
	return ok && p.Code == code
}

// From converts any error to a problem. The caller may change the result.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		clone := *known
		return &clone
	}
	return classify(err).Because(err)
}

// FromFile is [From] for an error about a file in a sandbox.
func FromFile(err error) *Error {
	switch {
	case errors.Is(err, runner.ErrDead), errors.Is(err, ledger.ErrUnavailable):
	case errors.Is(err, fs.ErrNotExist):
		return New(http.StatusNotFound, "file_not_found", "the sandbox has no such file").Because(err)
	case errors.Is(err, fs.ErrInvalid):
		return New(http.StatusBadRequest, "invalid_path", "the sandbox cannot take that path or value").Because(err)
	case errors.Is(err, fs.ErrPermission):
		return New(http.StatusForbidden, "file_forbidden", "the sandbox's user may not use that path, or it is read-only").Because(err)
	}
	return From(err)
}

func classify(err error) *Error {
	const unavailable = http.StatusServiceUnavailable
	switch {
	case errors.Is(err, ledger.ErrUnavailable):
		return New(unavailable, "log_unavailable", "the audit log cannot be written, and nothing starts without a record; tell the gateway's operator").Retry(5)
	case errors.Is(err, context.Canceled):
		return New(statusClientGone, "cancelled", "the request was cancelled")
	case errors.Is(err, runner.ErrUnavailable):
		return New(unavailable, "engine_unavailable", "%v; tell the gateway's operator", runner.ErrUnavailable).Retry(5)
	case errors.Is(err, runner.ErrUnenforced):
		return New(unavailable, "engine_cannot_enforce", "%v, so nothing ran; tell the gateway's operator", runner.ErrUnenforced)
	case errors.Is(err, runner.ErrDead):
		return New(http.StatusGone, "sandbox_ended", "%v; create another", runner.ErrDead)
	case errors.Is(err, runner.ErrNoSpace):
		return New(http.StatusInsufficientStorage, "workspace_full", "%v; delete files, or ask for a larger profile or disk", runner.ErrNoSpace)
	case errors.Is(err, runner.ErrNoDisk):
		return New(http.StatusGone, "disk_lost", "%v any more; create another sandbox, and tell the gateway's operator", runner.ErrNoDisk)
	case errors.Is(err, runner.ErrNoUser):
		return New(http.StatusBadRequest, "unknown_user", "%v in its /etc/passwd or /etc/group; give a number, such as 1000:1000", runner.ErrNoUser).At("/user")
	case errors.Is(err, runner.ErrNotListening):
		return New(http.StatusBadGateway, "port_closed", "%v; start the server on 127.0.0.1 or on all addresses", runner.ErrNotListening)
	case errors.Is(err, runner.ErrOldGuest):
		return New(unavailable, "guest_too_old", "the operator must act: %v", runner.ErrOldGuest)
	case errors.Is(err, runner.ErrFileType):
		return New(http.StatusConflict, "wrong_file_type", "%v: a folder, link or device stands where a file should, or the reverse", runner.ErrFileType)
	case errors.Is(err, runner.ErrTooManyExecs):
		return New(http.StatusTooManyRequests, "sandbox_busy", "%v; wait for one to end", runner.ErrTooManyExecs).Retry(1)
	}
	return New(http.StatusInternalServerError, "internal_error", "the gateway failed; its operator's log has the cause")
}

// Shorten truncates text that a caller chose and that an error repeats.
func Shorten(text string) string {
	if short := fmt.Sprintf("%.120s", text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

// Printable replaces the characters that a terminal would interpret, except line breaks.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Text is the problem as a message for a terminal.
func (e *Error) Text() string {
	if e.Decision == nil {
		return Printable(e.Detail)
	}
	return Printable(e.Detail) + " (decision " + e.Decision.ID + ")"
}
