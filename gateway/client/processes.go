package client

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// Process is an exec that runs in the background, has a terminal, or takes streamed input.
type Process struct {
	// ID is that of its decision.
	ID string `json:"id"`
	// State is "running" or "ended".
	State     string    `json:"state"`
	Command   []string  `json:"command"`
	TTY       bool      `json:"tty"`
	StartedAt time.Time `json:"started_at"`
	// Result is set once it has ended. The output is not in it.
	Result *Result `json:"result,omitempty"`
}

// ProcessReply is the answer to inspecting a process, or waiting for it.
type ProcessReply struct {
	Process Process `json:"process"`
}

// ProcessList is the answer to listing processes.
type ProcessList struct {
	Processes []Process `json:"processes"`
	Resumed   *Resumed  `json:"resumed,omitempty"`
}

// ProcessOutput is a part of a process's output. An offset counts the bytes of both streams together.
type ProcessOutput struct {
	// Offset is where this part begins. It is later than the one asked for if older output is no longer kept.
	Offset int64 `json:"offset"`
	// NextOffset is the one to ask for next, and Complete says that nothing will come after it.
	NextOffset     int64   `json:"next_offset"`
	Complete       bool    `json:"complete"`
	Stdout         string  `json:"stdout"`
	StdoutEncoding string  `json:"stdout_encoding"`
	Stderr         string  `json:"stderr"`
	StderrEncoding string  `json:"stderr_encoding"`
	Process        Process `json:"process"`
}

// ProcessInput is the body of a call that sends input.
type ProcessInput struct {
	Data     string `json:"data,omitempty" jsonschema:"bytes for standard input"`
	Encoding string `json:"encoding,omitempty" jsonschema:"utf-8 (default) or base64"`
	Close    bool   `json:"close,omitempty" jsonschema:"end the input after data"`
}

// ProcessSignal is the body of a call that sends a signal.
type ProcessSignal struct {
	Signal string `json:"signal,omitempty" jsonschema:"a name or number, such as SIGINT; SIGTERM by default"`
}

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Processes lists a sandbox's processes, oldest first. Those that have ended are kept for a while.
func (c *Client) Processes(ctx context.Context, id string) ([]Process, error) {
	list, err := call[ProcessList](ctx, c, http.MethodGet, sandboxPath(id)+"/processes", nil)
	return list.Processes, err
}

// Process describes one process.
func (c *Client) Process(ctx context.Context, id, process string) (Process, error) {
	reply, err := call[ProcessReply](ctx, c, http.MethodGet, processPath(id, process), nil)
	return reply.Process, err
}

// WaitProcess returns when a process has ended.
func (c *Client) WaitProcess(ctx context.Context, id, process string) (Process, error) {
	reply, err := call[ProcessReply](ctx, c, http.MethodPost, processPath(id, process)+"/wait", nil)
	return reply.Process, err
}

// ProcessOutput reads a process's output from an offset. If there is none yet, it waits that long for some.
func (c *Client) ProcessOutput(ctx context.Context, id, process string, offset int64, wait time.Duration) (ProcessOutput, error) {
	query := fmt.Sprintf("/output?offset=%d&wait=%dms", offset, wait.Milliseconds())
	return call[ProcessOutput](ctx, c, http.MethodGet, processPath(id, process)+query, nil)
}

// SendInput adds to a process's standard input, and with end closes it.
func (c *Client) SendInput(ctx context.Context, id, process string, data []byte, end bool) error {
	input := ProcessInput{Close: end}
	input.Data, input.Encoding = Encode(data)
	return c.do(ctx, http.MethodPost, processPath(id, process)+"/input", input)
}

// SignalProcess sends a signal, such as "SIGINT".
func (c *Client) SignalProcess(ctx context.Context, id, process, signal string) error {
	return c.do(ctx, http.MethodPost, processPath(id, process)+"/signal", ProcessSignal{Signal: signal})
}

// ResizeProcess sets the size of a process's terminal.
func (c *Client) ResizeProcess(ctx context.Context, id, process string, size TerminalSize) error {
	return c.do(ctx, http.MethodPost, processPath(id, process)+"/resize", size)
}

func processPath(id, process string) string {
	return sandboxPath(id) + "/processes/" + url.PathEscape(process)
}
