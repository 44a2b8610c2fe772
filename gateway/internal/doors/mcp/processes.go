package mcp

import (
	"context"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

type processArgs struct {
	inSandbox
	ProcessID string `json:"process_id" jsonschema:"the id that exec_in_sandbox gave"`
}

type outputArgs struct {
	processArgs
	Offset int64  `json:"offset,omitempty" jsonschema:"where to begin: 0, or the last answer's next_offset"`
	Wait   string `json:"wait,omitempty" jsonschema:"how long to wait first, such as 30s"`
}

type inputArgs struct {
	processArgs
	client.ProcessInput
}

type signalArgs struct {
	processArgs
	client.ProcessSignal
}

func (d *door) addProcessTools() {
	add(d, sdk.Tool{Name: "list_processes", Description: "List a sandbox's background processes.", Annotations: readOnly()}, nil, d.listProcesses)
	add(d, sdk.Tool{Name: "read_process_output", Description: "Read a background process's output. With wait, it waits for some.", Annotations: readOnly()}, nil, d.readOutput)
	add(d, sdk.Tool{Name: "wait_process", Description: "Wait for a background process to end, at most for wait if that is set, and read its output.", Annotations: readOnly()}, nil, d.wait)
	add(d, sdk.Tool{Name: "send_process_input", Description: "Write to a background process's standard input, or close it."}, nil, d.sendInput)
	add(d, sdk.Tool{Name: "signal_process", Description: "Send a signal to a background process. SIGKILL ends all that it started too."}, nil, d.signal)
}

func (d *door) listProcesses(ctx context.Context, caller admission.Caller, args inSandbox) (*sdk.CallToolResult, error) {
	list, err := d.Service.Processes(ctx, caller, args.SandboxID)
	return jsonResult(list), err
}

func (d *door) readOutput(ctx context.Context, caller admission.Caller, args outputArgs) (*sdk.CallToolResult, error) {
	return d.output(ctx, caller, args, false)
}

func (d *door) wait(ctx context.Context, caller admission.Caller, args outputArgs) (*sdk.CallToolResult, error) {
	return d.output(ctx, caller, args, true)
}

func (d *door) output(ctx context.Context, caller admission.Caller, args outputArgs, awaitEnd bool) (*sdk.CallToolResult, error) {
	wait, err := request.ParseWait("/wait", args.Wait)
	if err != nil {
		return nil, err
	}
	e, err := d.Service.Process(ctx, caller, args.SandboxID, args.ProcessID)
	if err == nil && awaitEnd {
		_, err = e.Wait(ctx, caller, wait)
		wait = 0
	}
	if err != nil {
		return nil, err
	}
	part, err := e.Output(ctx, caller, sandboxes.OutputQuery{Offset: args.Offset, Wait: wait, Bytes: shownBytes})
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if ended := part.Process.Result; ended != nil {
		describeEnd(&text, ended)
	} else {
		text.WriteString("still running\n")
	}
	if part.Offset > args.Offset {
		fmt.Fprintf(&text, "the output before offset %d is no longer kept\n", part.Offset)
	}
	if !part.Complete {
		fmt.Fprintf(&text, "more output may follow, from offset %d\n", part.NextOffset)
	}
	encodeIfInflated(&part.Stdout, &part.StdoutEncoding)
	encodeIfInflated(&part.Stderr, &part.StderrEncoding)
	section(&text, "stdout", part.Stdout, part.StdoutEncoding)
	section(&text, "stderr", part.Stderr, part.StderrEncoding)
	return toolResult(part, text.String()), nil
}

func (d *door) sendInput(ctx context.Context, caller admission.Caller, args inputArgs) (*sdk.CallToolResult, error) {
	return d.control(ctx, caller, args.processArgs, func(e *sandboxes.Exec) error { return e.Send(ctx, args.ProcessInput) })
}

func (d *door) signal(ctx context.Context, caller admission.Caller, args signalArgs) (*sdk.CallToolResult, error) {
	return d.control(ctx, caller, args.processArgs, func(e *sandboxes.Exec) error { return e.Signal(ctx, args.ProcessSignal) })
}

func (d *door) control(ctx context.Context, caller admission.Caller, args processArgs, send func(*sandboxes.Exec) error) (*sdk.CallToolResult, error) {
	e, err := d.Service.Process(ctx, caller, args.SandboxID, args.ProcessID)
	if err == nil {
		err = send(e)
	}
	if err != nil {
		return nil, err
	}
	return jsonResult(client.ProcessReply{Process: e.Describe()}), nil
}
