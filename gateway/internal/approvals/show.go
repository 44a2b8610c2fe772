package approvals

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
)

// MaxShownUploadBytes is the size up to which the files of an upload are recorded for its approver.
const MaxShownUploadBytes = 4 << 20

// Show returns the whole request of an approval, after it has recorded that read.
func (s *Service) Show(ctx context.Context, who auth.Principal, door, id string) (shown client.ApprovalRequest, err error) {
	if err := requireApprover(who); err != nil {
		return shown, err
	}
	row, err := load(ctx, s.ledger.Store(), who, id)
	if err != nil {
		return shown, err
	}
	// Values that are gone by now belong to an approval that can no longer be given.
	encrypted, err := s.ledger.Store().ApprovalVariables(ctx, id)
	if err != nil {
		return shown, unavailable(ctx, err)
	}
	record, err := s.ledger.Get(ctx, id)
	if err != nil {
		return shown, unavailable(ctx, err)
	}
	shown.Approval = s.describe(row)
	in, err := fillFrom(record, &shown)
	if err != nil {
		return shown, err
	}
	read := slices.Sorted(maps.Keys(record.Payloads))
	if shown.Approval.State == client.ApprovalPending {
		if shown.Variables, err = s.decrypt(id, encrypted); err != nil {
			return client.ApprovalRequest{}, problem.New(http.StatusConflict, "approval_unreadable",
				"the request's variables cannot be read, as after a change of the log's key; reject it, and have it sent again").Because(err)
		}
	}
	if len(shown.Variables) > 0 {
		read = append(read, "variables")
	}
	shown.Summary, shown.Cautions = summarize(in), cautions(in, shown)
	payloads, err := ledger.Detail(map[string]any{"token": who.Token, "payloads": read})
	if err == nil {
		leaf := audit.Leaf{Kind: audit.KindAccess, Action: audit.ActionRead, Principal: who.Name, Door: door, Parent: id}
		_, err = s.ledger.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads})
	}
	if err != nil {
		return client.ApprovalRequest{}, err
	}
	return shown, nil
}

// fillFrom takes what the decision's record holds of a request.
func fillFrom(record audit.Record, shown *client.ApprovalRequest) (in policies.Input, err error) {
	var verdict policies.Verdict
	var sent wire.Sent
	shown.Input, shown.Code = record.Payloads[audit.PayloadInput], string(record.Payloads[audit.PayloadCode])
	err = errors.Join(record.CheckPayloads(), json.Unmarshal(shown.Input, &in), json.Unmarshal(record.Payloads[audit.PayloadMessages], &verdict))
	if files, ok := record.Payloads[audit.PayloadFiles]; ok {
		err = errors.Join(err, json.Unmarshal(files, &sent))
	}
	if err != nil {
		return in, fmt.Errorf("reading decision %s: %w", record.Leaf.ID, err)
	}
	for _, ask := range verdict.Asks {
		shown.Asks = append(shown.Asks, client.Violation(ask))
	}
	if shown.Files = sent.Files; sent.Stdin != "" {
		shown.Stdin = &client.File{Content: sent.Stdin, Encoding: sent.StdinEncoding}
	}
	return in, nil
}

// cautions say what an approver cannot tell from the request.
func cautions(in policies.Input, shown client.ApprovalRequest) []string {
	list := []string{}
	add := func(applies bool, text string) {
		if applies {
			list = append(list, text)
		}
	}
	program := in.Spec.Program
	runs := in.Action == policies.ActionExec || in.Action == policies.ActionStart
	add(runs, "The sandbox's files and processes are not pinned: its owner can change them before or after you approve, a script that the command names included.")
	add(in.Action == policies.ActionStart || in.Action == policies.ActionConnect, "It can be used in any container of this principal that has the same image and settings.")
	add(in.Action == policies.ActionCreate, "What later runs in this sandbox is not part of this approval. Policy decides each program there on its own.")
	add(in.Action == policies.ActionGet || in.Action == policies.ActionSnapshot, "The content of the sandbox's files is not shown and not pinned.")
	add(in.Connection != nil && in.HTTP == nil || in.Forward != nil, "What the connection carries is not shown and not pinned: of a request, that is its body and the values in its query and headers.")
	add(in.HTTP != nil, "The request's body, and the values of its headers and its query, are not shown and not pinned.")
	add(in.Snapshot != nil || in.Resume != nil, "The sandbox has files that earlier programs wrote. They are not shown.")
	add(program.StdinStreamed || program.TTY, "Input is streamed while the program runs. It is not shown and not pinned, and may be code.")
	add(len(in.Spec.Container.Mounts) > 0, "The content of mounted folders is not shown and not pinned.")
	add(in.Action == policies.ActionPut && in.Transfer.SizeBytes > 0 && len(shown.Files) == 0,
		fmt.Sprintf("The upload is pinned, but its content is not shown: it is over %d MiB, or only its digest may be kept.", MaxShownUploadBytes>>20))
	add(shown.Approval.State != client.ApprovalPending, "The values of variables are kept only while an approval is pending.")
	return list
}
