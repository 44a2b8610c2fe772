package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// The names of the server-sent events of a streamed run or exec. A stream is one
// decision, any number of pull and output events, and then a result or an error.
const (
	EventDecision = "decision" // a Decision
	EventResumed  = "resumed"  // a Resumed
	EventPull     = "pull"     // a Progress
	EventStdout   = "stdout"   // a Chunk
	EventStderr   = "stderr"   // a Chunk
	EventResult   = "result"   // a Result, without the output that was streamed
	EventError    = "error"    // a Problem
)

// Chunk is a piece of output. Text is never cut inside a character.
type Chunk struct {
	Data     string `json:"data"`
	Encoding string `json:"encoding"`
}

// Progress says how much of an image has been fetched.
type Progress struct {
	Bytes int64 `json:"bytes"`
	Total int64 `json:"total"`
}

// Stream receives a program's output as it is made. Any field may be nil.
type Stream struct {
	Stdout, Stderr io.Writer
	// Decided is called once the decision is recorded, before anything runs.
	Decided func(Decision)
	// Pulling is called now and then while the image is fetched.
	Pulling func(Progress)
}

// RunStream is [Client.Run] with the output sent to stream, and left out of the result.
func (c *Client) RunStream(ctx context.Context, req Request, stream Stream, options ...Option) (Response, error) {
	return c.stream(ctx, "/v1/runs", req, stream, options)
}

// ExecStream is [Client.Exec] with the output sent to stream, and left out of the result.
func (c *Client) ExecStream(ctx context.Context, id string, req Request, stream Stream, options ...Option) (Response, error) {
	return c.stream(ctx, sandboxPath(id)+"/exec", req, stream, options)
}

// CellStream is [Client.Cell] with the output sent to stream, and left out of the result.
func (c *Client) CellStream(ctx context.Context, id string, req Request, stream Stream, options ...Option) (Response, error) {
	return c.stream(ctx, sandboxPath(id)+"/cells", req, stream, options)
}

func (c *Client) stream(ctx context.Context, path string, req Request, stream Stream, options []Option) (Response, error) {
	options = append([]Option{withHeader("Accept", "text/event-stream")}, options...)
	answer, err := c.send(ctx, http.MethodPost, path, req, options...)
	if err != nil {
		return Response{}, err
	}
	defer answer.Body.Close()
	var response Response
	var event string
	lines := bufio.NewScanner(answer.Body) // each event has one line of data
	lines.Buffer(nil, 1<<30)
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(": "))
		switch string(field) {
		case "event":
			event = string(value)
		case "data":
			if err := stream.handle(event, value, &response); err != nil {
				return response, err
			}
		}
	}
	if response.Result != nil {
		return response, nil
	}
	return response, fmt.Errorf("the gateway's stream ended before the result: %w", errors.Join(io.ErrUnexpectedEOF, lines.Err()))
}

func (s Stream) handle(event string, data []byte, response *Response) error {
	switch event {
	case EventDecision:
		return notify(data, &response.Decision, s.Decided)
	case EventResumed:
		return json.Unmarshal(data, &response.Resumed)
	case EventPull:
		return notify(data, new(Progress), s.Pulling)
	case EventStdout:
		return writeChunk(s.Stdout, data)
	case EventStderr:
		return writeChunk(s.Stderr, data)
	case EventResult:
		return json.Unmarshal(data, &response.Result)
	case EventError:
		var problem Problem
		if err := json.Unmarshal(data, &problem); err != nil {
			return err
		}
		return &problem
	}
	return nil
}

func notify[T any](data []byte, into *T, listener func(T)) error {
	err := json.Unmarshal(data, into)
	if err == nil && listener != nil {
		listener(*into)
	}
	return err
}

func writeChunk(w io.Writer, data []byte) error {
	var chunk Chunk
	if err := json.Unmarshal(data, &chunk); err != nil || w == nil {
		return err
	}
	output, err := Decode(chunk.Data, chunk.Encoding)
	if err == nil {
		_, err = w.Write(output)
	}
	return err
}
