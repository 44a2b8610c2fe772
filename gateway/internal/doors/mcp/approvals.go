package mcp

import (
	"cmp"
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// defaultApprovalWait is below the minute after which many clients give up on a call.
const defaultApprovalWait = "45s"

type approvalArgs struct {
	ApprovalID string `json:"approval_id"`
	Wait       string `json:"wait,omitempty" jsonschema:"how long to wait at most; 45s by default"`
}

func (d *door) waitForApproval(ctx context.Context, caller admission.Caller, args approvalArgs) (*sdk.CallToolResult, error) {
	wait, err := request.ParseWait("/wait", cmp.Or(args.Wait, defaultApprovalWait))
	if err != nil {
		return nil, err
	}
	approval, err := d.Approvals.Wait(ctx, caller.Principal, args.ApprovalID, wait)
	return toolResult(client.ApprovalReply{Approval: approval}, advise(approval)), err
}

func advise(approval client.Approval) string {
	if approval.State == client.ApprovalPending {
		return approval.Advice() + ". Call wait_approval with its id.\n"
	}
	return approval.Advice() + "\n"
}
