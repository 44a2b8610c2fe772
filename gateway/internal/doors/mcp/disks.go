package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

type changesArgs struct {
	inSandbox
	Under string `json:"under,omitempty" jsonschema:"list only what is at or below this path"`
}

type snapshotArgs struct {
	inSandbox
	client.SnapshotRequest
}

type snapshotID struct {
	Snapshot string `json:"snapshot" jsonschema:"the id that create_snapshot gave"`
}

func (d *door) addDiskTools() {
	add(d, sdk.Tool{Name: "list_changes", Description: "List the files that were added, changed and deleted in a sandbox that has a disk.", Annotations: readOnly()}, nil, d.changes)
	add(d, sdk.Tool{Name: "create_snapshot", Description: "Keep a copy of a sandbox's disk, for create_sandbox to start from."}, nil, d.snapshot)
	add(d, sdk.Tool{Name: "delete_snapshot", Description: "Remove a snapshot, which frees its part of your disk quota. list_sandboxes lists them."}, nil, d.deleteSnapshot)
}

func (d *door) changes(ctx context.Context, caller admission.Caller, args changesArgs) (_ *sdk.CallToolResult, err error) {
	under := "/"
	if args.Under != "" {
		if under, err = request.SandboxPath("/under", args.Under); err != nil {
			return nil, err
		}
	}
	sandbox, err := d.Service.Sandbox(ctx, caller.Name, args.SandboxID)
	if err != nil {
		return nil, err
	}
	list := client.ChangeList{Changes: []client.Change{}}
	list.Truncated, err = sandbox.Changes(ctx, caller, func(change runner.Change) error {
		switch {
		case !request.Within(change.Path, under):
			return nil
		case len(list.Changes) == maxListed:
			return runner.ErrChangesCut
		}
		list.Changes = append(list.Changes, wire.Change(change))
		return sandboxes.ReserveResponse(ctx, caller, int64(len(change.Path)+len(change.Link)+len(change.SHA256)))
	})
	return jsonResult(list), err
}

func (d *door) snapshot(ctx context.Context, caller admission.Caller, args snapshotArgs) (*sdk.CallToolResult, error) {
	response, err := d.Service.Snapshot(ctx, caller, args.SandboxID, args.SnapshotRequest)
	if err != nil {
		return nil, err
	}
	return addNotice(decidedResult(&response, &response.Decision, "snapshot: "+response.Snapshot.ID+"\n"+asJSON(response.Snapshot)), response.Resumed), nil
}

func (d *door) deleteSnapshot(_ context.Context, caller admission.Caller, args snapshotID) (*sdk.CallToolResult, error) {
	return jsonResult(map[string]string{"deleted": args.Snapshot}), d.Service.DeleteSnapshot(caller.Name, args.Snapshot)
}
