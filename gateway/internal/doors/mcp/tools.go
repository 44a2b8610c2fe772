package mcp

import (
	"context"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

type inSandbox struct {
	SandboxID string `json:"sandbox_id" jsonschema:"the id that create_sandbox gave"`
}

func (in inSandbox) sandboxID() string { return in.SandboxID }

type runArgs struct {
	client.Request
	FullOutput bool `json:"full_output,omitempty" jsonschema:"return long output whole, and not only its start and end"`
}

type execArgs struct {
	inSandbox
	runArgs
}

// The fields of a request that only some tools take.
var (
	sandboxFields = []string{"ttl", "ports", "snapshot"}
	processFields = []string{"background", "tty", "tty_size", "stream_stdin"}
	fixedFields   = slices.Concat(sandboxFields, []string{"image", "profile", "egress", "secrets", "caches", "container"})
)

func readOnly() *sdk.ToolAnnotations { return &sdk.ToolAnnotations{ReadOnlyHint: true} }

func (d *door) addTools() {
	add(d, sdk.Tool{
		Name: "run_code",
		Description: "Run code (with its language) or a command in a fresh container, and get its output. Nothing lasts after it. " +
			"Name files in collect to get them back; images come back as images.",
	}, slices.Concat(sandboxFields, processFields), d.run)
	add(d, sdk.Tool{
		Name: "check_request", Description: "Ask whether policy would allow a run_code request. Nothing runs.", Annotations: readOnly(),
	}, slices.Concat(sandboxFields, processFields), d.check)
	add(d, sdk.Tool{
		Name: "create_sandbox", Description: "Start a container whose workspace lasts between programs, until delete_sandbox or its ttl.",
	}, append([]string{"language", "code", "command", "cwd", "stdin", "stdin_encoding", "collect"}, processFields...), d.create)
	add(d, sdk.Tool{
		Name: "exec_in_sandbox", Description: "Run code (with its language) or a command in a sandbox, and get its output. For a server or a long job, set background.",
	}, fixedFields, d.exec)
	add(d, sdk.Tool{
		Name:        "run_cell",
		Description: "Run Python in a sandbox's interpreter, which keeps its variables between calls as a notebook does. The last expression and any figures come back.",
	}, slices.Concat(fixedFields, processFields, []string{"language", "command", "cwd", "user", "stdin", "stdin_encoding", "env"}), d.cell)
	add(d, sdk.Tool{
		Name: "wait_approval", Description: "Wait for a person's answer to a request that needs approval. If it is approved, make the same call again.", Annotations: readOnly(),
	}, nil, d.waitForApproval)
	d.addFileTools()
	d.addProcessTools()
	d.addDiskTools()
	add(d, sdk.Tool{Name: "list_sandboxes", Description: "List your sandboxes and snapshots.", Annotations: readOnly()}, nil, d.list)
	add(d, sdk.Tool{Name: "delete_sandbox", Description: "End a sandbox. Its files are lost."}, nil, d.remove)
	add(d, sdk.Tool{
		Name: "validate_code", Description: "Check a Python module against a contract before adopting it. describe lists the contracts and their functions.",
	}, nil, d.validate)
	add(d, sdk.Tool{
		Name: "describe", Description: "Say what you may ask for: languages, images, profiles, ceilings, budgets, hosts, secrets, caches and contracts.", Annotations: readOnly(),
	}, nil, d.describe)
}

func (d *door) run(ctx context.Context, caller admission.Caller, args runArgs) (*sdk.CallToolResult, error) {
	return args.result(d.Service.Run(ctx, caller, args.Request, sandboxes.Observer{}))
}

func (d *door) exec(ctx context.Context, caller admission.Caller, args execArgs) (*sdk.CallToolResult, error) {
	if !args.Background && args.StreamStdin == nil {
		args.StreamStdin = new(false) // a model makes one call at a time, so nobody could send it any
	}
	return args.result(d.Service.Exec(ctx, caller, args.SandboxID, args.Request, sandboxes.Observer{}))
}

func (d *door) cell(ctx context.Context, caller admission.Caller, args execArgs) (*sdk.CallToolResult, error) {
	return args.result(d.Service.Cell(ctx, caller, args.SandboxID, args.Request, sandboxes.Observer{}))
}

func (d *door) check(ctx context.Context, caller admission.Caller, args client.Request) (*sdk.CallToolResult, error) {
	decided, err := d.Service.Check(ctx, caller, args)
	response := &client.Response{Decision: wire.Decision(decided)}
	return decidedResult(response, &response.Decision, explain(response.Decision)), err
}

func (d *door) create(ctx context.Context, caller admission.Caller, args client.Request) (*sdk.CallToolResult, error) {
	response, err := d.Service.Create(ctx, caller, args)
	if err != nil {
		return nil, err
	}
	return decidedResult(&response, &response.Decision, "sandbox_id: "+response.Sandbox.ID+"\n"+asJSON(response.Sandbox)), nil
}

func (d *door) list(ctx context.Context, caller admission.Caller, _ struct{}) (*sdk.CallToolResult, error) {
	list, err := d.Service.List(ctx, caller.Name)
	if err != nil {
		return nil, err
	}
	kept, err := d.Service.Snapshots(ctx, caller.Name)
	return jsonResult(struct {
		client.SandboxList
		Snapshots []client.Snapshot `json:"snapshots,omitempty"`
	}{list, kept.Snapshots}), err
}

func (d *door) remove(ctx context.Context, caller admission.Caller, args inSandbox) (*sdk.CallToolResult, error) {
	return jsonResult(map[string]string{"deleted": args.SandboxID}), d.Service.Delete(ctx, caller.Name, args.SandboxID)
}

func (d *door) describe(ctx context.Context, caller admission.Caller, _ struct{}) (*sdk.CallToolResult, error) {
	abilities, err := d.Service.Abilities(ctx, caller)
	return jsonResult(struct {
		sandboxes.Abilities
		Contracts []client.Contract `json:"contracts"`
	}{abilities, d.Validator.Contracts()}), err
}

func (d *door) validate(ctx context.Context, caller admission.Caller, args client.ValidationRequest) (*sdk.CallToolResult, error) {
	verdict, err := d.Validator.Validate(ctx, caller, args)
	withoutReceipt := verdict
	withoutReceipt.Receipt = ""
	return toolResult(verdict, asJSON(withoutReceipt)), err
}
