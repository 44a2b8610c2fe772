package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// The states of an [Approval].
const (
	ApprovalPending  = "pending"
	ApprovalApproved = "approved"
	ApprovalRejected = "rejected"
	ApprovalUsed     = "used"
	ApprovalExpired  = "expired"
	// ApprovalCancelled means that its requester or its approver was revoked or suspended.
	ApprovalCancelled = "cancelled"
)

// Approval is a question to a person about one request, with the answer.
type Approval struct {
	// ID is that of the decision that first asked.
	ID string `json:"id"`
	// State is pending, approved, rejected, used, expired or cancelled.
	State     string `json:"state"`
	Principal string `json:"principal"`
	Action    string `json:"action"`
	// Rules are the ids of the rules that asked.
	Rules   []string  `json:"rules"`
	Created time.Time `json:"created"`
	// Expires is when it can no longer be answered or used.
	Expires  time.Time `json:"expires"`
	Approver string    `json:"approver,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	// UsedBy is the id of the decision that it allowed.
	UsedBy string `json:"used_by,omitempty"`
}

// Advice tells the requester what to do next.
func (a Approval) Advice() string {
	switch expires := a.Expires.Format(time.RFC3339); a.State {
	case ApprovalPending:
		return "approval " + a.ID + " waits for a person until " + expires + "; once it is approved, send exactly the same request again"
	case ApprovalApproved:
		return "approval " + a.ID + " was given by " + a.Approver + "; send exactly the same request again before " + expires
	case ApprovalRejected:
		if a.Reason != "" {
			return "approval " + a.ID + " was rejected by " + a.Approver + ": " + a.Reason
		}
		return "approval " + a.ID + " was rejected by " + a.Approver
	}
	return "approval " + a.ID + " is " + a.State + "; sending the request again asks for a new one"
}

// ApprovalReply is the answer about one approval.
type ApprovalReply struct {
	Approval Approval `json:"approval"`
}

// ApprovalList is the answer to listing approvals.
type ApprovalList struct {
	Approvals []Approval `json:"approvals"`
	// Truncated says that there are more than these.
	Truncated bool `json:"truncated,omitempty"`
}

// ApprovalAnswer is the body of an approve or a reject.
type ApprovalAnswer struct {
	// Reason is shown to the requester, and stays in the log for ever.
	Reason string `json:"reason,omitempty"`
}

// ApprovalRequest is the request that an approval is about, as its approver sees it.
type ApprovalRequest struct {
	Approval Approval    `json:"approval"`
	Asks     []Violation `json:"asks"`
	// Cautions say what the approval does not pin, and what cannot be shown.
	Cautions []string `json:"cautions"`
	// Summary has the main parts of Input, in words.
	Summary []Field `json:"summary"`
	// Variables are those that the request and its sandbox set. They are kept only while the approval is pending.
	Variables map[string]string `json:"variables,omitempty"`
	Code      string            `json:"code,omitempty"`
	Stdin     *File             `json:"stdin,omitempty"`
	// Files are those sent with the request, or uploaded.
	Files []File `json:"files,omitempty"`
	// Input is the policy input.
	Input json.RawMessage `json:"input"`
}

// Bytes returns a file's content, decoded. Content that cannot be decoded is returned as it is.
func (f File) Bytes() []byte {
	if content, err := Decode(f.Content, f.Encoding); err == nil {
		return content
	}
	return []byte(f.Content)
}

// Field is one line of a summary.
type Field struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Approvals lists the pending approvals, oldest first; or with all the recent ones, newest first. An agent gets only its own.
func (c *Client) Approvals(ctx context.Context, all bool) (ApprovalList, error) {
	return call[ApprovalList](ctx, c, http.MethodGet, "/v1/approvals?all="+strconv.FormatBool(all), nil)
}

// Approval describes an approval. If it is pending, the gateway first waits up to wait for an answer.
func (c *Client) Approval(ctx context.Context, id string, wait time.Duration) (Approval, error) {
	reply, err := call[ApprovalReply](ctx, c, http.MethodGet, approvalPath(id)+"?wait="+strconv.FormatInt(wait.Milliseconds(), 10)+"ms", nil)
	return reply.Approval, err
}

// ApprovalRequest returns the whole request of an approval. It needs an approver's token, and is recorded.
func (c *Client) ApprovalRequest(ctx context.Context, id string) (ApprovalRequest, error) {
	return call[ApprovalRequest](ctx, c, http.MethodGet, approvalPath(id)+"/request", nil)
}

// Approve lets the request of a pending approval be allowed once.
func (c *Client) Approve(ctx context.Context, id, reason string) (Approval, error) {
	reply, err := call[ApprovalReply](ctx, c, http.MethodPost, approvalPath(id)+"/approve", ApprovalAnswer{Reason: reason})
	return reply.Approval, err
}

// Reject refuses an approval that is pending, or takes back one that has not been used.
func (c *Client) Reject(ctx context.Context, id, reason string) (Approval, error) {
	reply, err := call[ApprovalReply](ctx, c, http.MethodPost, approvalPath(id)+"/reject", ApprovalAnswer{Reason: reason})
	return reply.Approval, err
}

func approvalPath(id string) string { return "/v1/approvals/" + url.PathEscape(id) }
