package rest

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

func (s *Server) approvalRoutes() []Route {
	const one = "/v1/approvals/{id}"
	approvers, both := []string{auth.RoleApprover}, []string{auth.RoleAgent, auth.RoleApprover}
	return []Route{
		{
			ID: "listApprovals", Method: http.MethodGet, Path: "/v1/approvals", Summary: "List the approvals that wait; an agent gets its own", Roles: both,
			Query: map[string]string{"all": "true lists the recent approvals in every state."}, Reply: client.ApprovalList{}, Handle: handleJSON(http.StatusOK, s.listApprovals),
		},
		{
			ID: "getApproval", Method: http.MethodGet, Path: one, Summary: "Describe an approval, or wait for its answer", Roles: both,
			Query: map[string]string{"wait": "How long to wait while it is pending, such as 5m."}, Reply: client.ApprovalReply{}, Handle: handleJSON(http.StatusOK, s.waitForApproval),
		},
		{
			ID: "getApprovalRequest", Method: http.MethodGet, Path: one + "/request", Summary: "Read the whole request of an approval", Roles: approvers,
			Reply: client.ApprovalRequest{}, Handle: s.showApproval,
		},
		{
			ID: "approve", Method: http.MethodPost, Path: one + "/approve", Summary: "Let the request be allowed once", Roles: approvers,
			Body: client.ApprovalAnswer{}, OptionalBody: true, Reply: client.ApprovalReply{}, Handle: s.answerApproval(true),
		},
		{
			ID: "reject", Method: http.MethodPost, Path: one + "/reject", Summary: "Refuse the request, or take back an approval that is not used yet", Roles: approvers,
			Body: client.ApprovalAnswer{}, OptionalBody: true, Reply: client.ApprovalReply{}, Handle: s.answerApproval(false),
		},
	}
}

func (s *Server) listApprovals(c echo.Context, who admission.Caller) (client.ApprovalList, error) {
	all, err := strconv.ParseBool(cmp.Or(c.QueryParam("all"), "false"))
	if err != nil {
		return client.ApprovalList{}, problem.Invalid("all", "want true or false")
	}
	if err := s.options.Audit.Limits.AllowRequest(who.Principal, s.options.Audit.Ledger.Now()); err != nil {
		return client.ApprovalList{}, err
	}
	return s.options.Approvals.List(c.Request().Context(), who.Principal, all)
}

func (s *Server) waitForApproval(c echo.Context, who admission.Caller) (reply client.ApprovalReply, err error) {
	wait, err := request.ParseWait("wait", c.QueryParam("wait"))
	if err == nil {
		reply.Approval, err = s.options.Approvals.Wait(c.Request().Context(), who.Principal, c.Param("id"), wait)
	}
	return reply, err
}

func (s *Server) showApproval(c echo.Context, who auth.Principal) error {
	end, err := s.options.Audit.Limits.BeginRead(c.Request().Context(), who)
	if err != nil {
		return err
	}
	defer end()
	shown, err := s.options.Approvals.Show(c.Request().Context(), who, admission.DoorREST, c.Param("id"))
	if err != nil {
		return err
	}
	return Reply(c, http.StatusOK, shown)
}

func (s *Server) answerApproval(approve bool) func(echo.Context, auth.Principal) error {
	return handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (reply client.ApprovalReply, err error) {
		var body client.ApprovalAnswer
		if _, err = readJSONOr(c, &body, true); err == nil {
			answer := approvals.Answer{By: who.Principal, Door: who.Door, Approve: approve, Reason: body.Reason}
			reply.Approval, err = s.options.Approvals.Answer(c.Request().Context(), c.Param("id"), answer)
		}
		return reply, err
	})
}
