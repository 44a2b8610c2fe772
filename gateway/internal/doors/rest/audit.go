package rest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// auditRoutes only translate. Package access decides who may do what; Roles repeats that for /openapi.json.
func (s *Server) auditRoutes() []Route {
	const one = "/v1/audit/records/{id}"
	readers, text := []string{auth.RoleAuthor, auth.RoleAuditor}, Raw(plainTextMediaType)
	auditors, limits := []string{auth.RoleAuditor}, s.options.Audit.Limits
	route := func(r Route, handle func(auditCall) error) Route {
		r.Method = cmp.Or(r.Method, http.MethodGet)
		if r.Roles == nil {
			r.Roles = []string{auth.RoleAgent, auth.RoleAuthor, auth.RoleAuditor}
		}
		r.Handle = func(c echo.Context, who auth.Principal) error {
			log := s.options.Audit
			if err := limits.AllowRequest(who, log.Ledger.Now()); err != nil {
				return err
			}
			return auditProblem(handle(auditCall{Context: c, who: who, view: log.As(who, admission.DoorREST), now: log.Ledger.Now()}))
		}
		return r
	}
	// limited wraps the calls that hold payloads in memory until they are written.
	limited := func(begin func(context.Context, auth.Principal) (func(), error), handle func(auditCall) error) func(auditCall) error {
		return func(c auditCall) error {
			// Each such read adds a record.
			if c.who.Role == auth.RoleAgent {
				if err := s.options.Service.Gate.CheckLogBudget(c.ctx(), c.who, 0); err != nil {
					return err
				}
			}
			end, err := begin(c.ctx(), c.who)
			if err != nil {
				return err
			}
			defer end()
			return handle(c)
		}
	}
	return []Route{
		route(Route{ID: "listRecords", Path: "/v1/audit/records", Summary: "List records, without their payloads", Reply: audit.Page{}, Query: filterParameters(map[string]string{
			"order": "newest (the default) or oldest", "cursor": `the "next" of a page, or its "follow" with order=oldest`, "limit": "1 to 1000; 50 by default",
			"summaries": "true adds each record's command, tags and exit code; this is recorded",
		})}, filtered(func(c auditCall, f audit.Filter) error {
			if !f.Summaries && f.Contains == "" {
				return c.list(f)
			}
			return limited(limits.BeginRead, func(c auditCall) error { return c.list(f) })(c)
		})),
		route(Route{ID: "getRecord", Path: one, Summary: "Read a record with the payloads that the role may see; this is recorded", Reply: audit.Record{}}, limited(limits.BeginRead, auditCall.read)),
		route(Route{ID: "listPayloads", Path: one + "/payloads", Summary: "Name a decision's upload, download and standard streams that the role may read", Reply: client.Streams{}}, limited(limits.BeginRead, auditCall.streams)),
		route(Route{ID: "getPayload", Path: one + "/payloads/{name}", Summary: "Read a payload's raw bytes, such as upload, stdin, stdout or stderr; this is recorded",
			Reply: Raw(bytesMediaType)}, limited(limits.BeginRead, auditCall.payload)),
		route(Route{ID: "getReceipt", Path: one + "/receipt", Summary: "Prove a record under the latest checkpoint", Reply: text}, auditCall.receipt),
		route(Route{ID: "eraseRecord", Method: http.MethodPost, Path: one + "/erase", Summary: "Erase a decision's payloads", Roles: []string{auth.RoleAdmin},
			Body: client.EraseRequest{}, Reply: audit.Erasure{}}, auditCall.erase),
		route(Route{ID: "getCheckpoint", Path: "/v1/audit/checkpoint", Summary: "Get the latest signed checkpoint", Reply: text}, auditCall.checkpoint),
		route(Route{ID: "getLogState", Path: "/v1/audit/state", Summary: "Describe the log", Roles: readers, Reply: audit.State{}}, auditCall.state),
		route(Route{ID: "getOverview", Path: "/v1/audit/overview", Summary: "Count the decisions of a period", Roles: readers, Reply: audit.Overview{},
			Query: map[string]string{"since": "24 hours before until by default", "until": "now by default"}}, filtered(auditCall.overview)),
		route(Route{ID: "getRevision", Path: "/v1/audit/revisions/{digest}", Summary: "Read a stored policy revision; this is recorded", Roles: readers,
			Reply: Raw(bytesMediaType)}, limited(limits.BeginRead, auditCall.revision)),
		route(Route{ID: "listInputs", Path: "/v1/audit/inputs", Summary: "Stream decisions with their policy inputs and verdicts, for replay; this is recorded", Roles: auditors,
			Reply: Raw(export.LinesMediaType), Query: filterParameters(map[string]string{
				"order": "newest (the default) or oldest", "predicates": "full (the default), or digest for the input as it is stored",
				"content": "with predicates=digest, adds the code, files and upload that policy reads: to all decisions, or to those whose content is listed",
			})}, limited(limits.BeginScan, filtered(auditCall.inputs, "predicates", "content"))),
		route(Route{ID: "replay", Method: http.MethodPost, Path: "/v1/audit/replay", Summary: "Decide recorded inputs again in the gateway, and report what flips; this is recorded",
			Roles: readers, Body: client.ReplayRequest{}, Reply: client.ReplayReport{}, Query: filterParameters(map[string]string{})}, filtered(auditCall.replay)),
		route(Route{ID: "exportLog", Path: "/v1/audit/export", Summary: "Export the log; this is recorded", Roles: auditors,
			Reply: Raw("*/*"), Query: filterParameters(map[string]string{
				"format": "opa, ocsf, csv or evidence", "checkpoint_size": "for evidence with a filter, the size of an earlier checkpoint to compare it with; may be repeated",
			})}, limited(limits.BeginScan, filtered(auditCall.export, "format"))),
	}
}

func filterParameters(more map[string]string) map[string]string {
	maps.Copy(more, map[string]string{
		"since": "a time, a date, now, today, yesterday, or a span before now such as 7d; inclusive", "until": "likewise; exclusive",
		"kind": "the kind of record, such as decision", "principal": "who asked", "door": "such as rest, mcp or docker", "action": "such as run or exec",
		"verdict": "allow or deny", "rule": "a rule that denied or warned", "exception": "an exception that was used", "approval": "an approval's id",
		"image": "a manifest's digest", "policy": "a revision's digest", "parent": "the id of the record to which these belong",
		"skip_warm": "true leaves out the pool's warm starts", "id": "one record's id",
		"tag": "KEY=VALUE; may be repeated", "contains": "text in a decision's command, code, files, input or output; this is recorded",
		"status": "an outcome's status or a refusal's code; with kind=decision, the status of the decision's outcome",
	})
	return more
}

func auditProblem(err error) error {
	for _, known := range []struct {
		err    error
		status int
		code   string
	}{
		{access.ErrForbidden, http.StatusForbidden, "role_forbidden"},
		{ledger.ErrNotFound, http.StatusNotFound, "record_not_found"},
		{ledger.ErrNoPayload, http.StatusNotFound, "payload_not_found"},
		{ledger.ErrErased, http.StatusGone, "payload_erased"},
		{audit.ErrBadFilter, http.StatusBadRequest, "invalid_filter"},
		{export.ErrFormat, http.StatusBadRequest, "invalid_format"},
		{ledger.ErrNotErasable, http.StatusConflict, "not_erasable"},
		{ledger.ErrRunning, http.StatusConflict, "still_running"},
	} {
		if errors.Is(err, known.err) {
			return problem.New(known.status, known.code, "%v", err)
		}
	}
	switch {
	case errors.Is(err, ledger.ErrNoReason):
		return problem.Invalid("/reason", "%v", err)
	case errors.Is(err, audit.ErrInvalid):
		return problem.New(http.StatusInternalServerError, "log_damaged", `the log does not check out; its operator should run "sallyport audit verify"`).Because(err)
	}
	return err
}
