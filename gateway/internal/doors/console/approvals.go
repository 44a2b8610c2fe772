package console

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const approvalsPath = root + "/approvals"

// home leads an approver, who may not read the log, to the approvals.
func (c *console) home(v pageRequest) (page, error) {
	if v.who.Role == auth.RoleApprover {
		return page{}, v.Redirect(http.StatusSeeOther, approvalsPath)
	}
	return c.overview(v)
}

func (c *console) approvalList(v pageRequest) (page, error) {
	if !approvals.MayAnswer(v.who) {
		return page{}, access.ErrForbidden
	}
	all := v.QueryParam("all") != ""
	list, err := c.Approvals.List(v.Request().Context(), v.who, all)
	return page{Template: "approvals", Title: "Approvals", Section: "approvals", Data: struct {
		client.ApprovalList
		All bool
	}{list, all}}, err
}

func (c *console) approval(v pageRequest) (page, error) {
	shown, err := c.Approvals.Show(v.Request().Context(), v.who, door, v.Param("id"))
	return page{Template: "approval", Title: "Approval " + shown.Approval.ID, Section: "approvals", Data: struct {
		client.ApprovalRequest
		Policy  []byte
		Own     bool
		FormKey string
	}{shown, shown.Input, approvals.IsOwn(v.who, shown.Approval.Principal), c.session(v.Request()).formKey}}, err
}

func (c *console) answer(v pageRequest) (page, error) {
	r := v.Request()
	r.Body = http.MaxBytesReader(v.Response(), r.Body, maxFormBytes)
	if key := c.session(r).formKey; key == "" || subtle.ConstantTimeCompare([]byte(r.PostFormValue("key")), []byte(key)) != 1 {
		return page{}, problem.New(http.StatusForbidden, "stale_form", "this form is not from your present session; open the approval again")
	}
	given := r.PostFormValue("answer")
	if given != "approve" && given != "reject" {
		return page{}, problem.Invalid("answer", "want approve or reject")
	}
	reason := strings.ReplaceAll(r.PostFormValue("reason"), "\r\n", "\n")
	approval, err := c.Approvals.Answer(r.Context(), v.Param("id"), approvals.Answer{By: v.who, Door: door, Approve: given == "approve", Reason: reason})
	if err != nil {
		return page{}, err
	}
	return page{}, v.Redirect(http.StatusSeeOther, approvalsPath+"/"+approval.ID)
}
