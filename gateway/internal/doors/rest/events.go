package rest

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

const (
	eventsMediaType = "text/event-stream"
	// heartbeat keeps proxies from closing the stream of a silent program.
	heartbeat = 15 * time.Second
	// eventBytes bounds the output in one event.
	eventBytes = 32 << 10
	// Past orderedEvents in the queue, output joins the last event of its stream even if the other stream wrote since.
	orderedEvents = 4096
)

func wantsEvents(r *http.Request) bool {
	return strings.Contains(strings.ToLower(r.Header.Get("Accept")), eventsMediaType)
}

// eventStream responds with server-sent events. Nothing is sent before the first
// event, so a denial is still an ordinary 403.
//
// The program never waits for the client: events are queued, and a goroutine writes them at
// the client's pace. The queue holds only what is unsent, and the program's output is capped.
type eventStream struct {
	response       *echo.Response
	stdout, stderr *wire.TextWriter
	// queued tells the writer to look at the queue again. It closes written when it returns.
	queued, written chan struct{}

	mu    sync.Mutex
	queue []*event
	// open holds, by name, the queued event that a later one may extend or replace.
	open            map[string]*event
	started, closed bool
}

// event has either a value or a piece of output.
type event struct {
	name   string
	value  any
	output []byte
}

func newEventStream(response *echo.Response) *eventStream {
	e := &eventStream{response: response, queued: make(chan struct{}, 1), written: make(chan struct{}), open: map[string]*event{}}
	output := func(name string) *wire.TextWriter {
		return &wire.TextWriter{PieceBytes: eventBytes, Deliver: func(piece []byte) { e.enqueue(event{name: name, output: piece}) }}
	}
	e.stdout, e.stderr = output(client.EventStdout), output(client.EventStderr)
	return e
}

func (e *eventStream) observer() sandboxes.Observer {
	return sandboxes.Observer{
		Stdout: e.stdout, Stderr: e.stderr,
		Decided: func(d decision.Decision) { e.send(client.EventDecision, wire.Decision(d)) },
		Pulling: func(fetched, total int64) { e.send(client.EventPull, client.Progress{Bytes: fetched, Total: total}) },
	}
}

func (e *eventStream) begun() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.started
}

func (e *eventStream) send(name string, value any) { e.enqueue(event{name: name, value: value}) }

// enqueue drops what can no longer be sent. The request's context decides whether a disconnect ends the run.
func (e *eventStream) enqueue(added event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch last := e.open[added.name]; {
	case e.closed:
		return
	case last != nil && added.name == client.EventPull:
		last.value = added.value
	case last != nil && added.output != nil && len(last.output)+len(added.output) <= eventBytes &&
		(last == e.queue[len(e.queue)-1] || len(e.queue) > orderedEvents):
		last.output = append(last.output, added.output...)
	default:
		added.output = slices.Clone(added.output)
		e.queue, e.open[added.name] = append(e.queue, &added), &added
	}
	if !e.started {
		e.started = true
		go e.writeAll()
	}
	e.wake()
}

func (e *eventStream) wake() {
	select {
	case e.queued <- struct{}{}:
	default:
	}
}

// dequeue returns nil if nothing is queued, and then says whether more may come.
func (e *eventStream) dequeue() (next *event, more bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.queue) == 0 {
		return nil, !e.closed
	}
	next, e.queue[0], e.queue = e.queue[0], nil, e.queue[1:]
	if e.open[next.name] == next {
		delete(e.open, next.name)
	}
	return next, true
}

// writeAll stops at the first write that fails. The client then finds the stream broken, with no result in it.
func (e *eventStream) writeAll() {
	defer close(e.written)
	e.response.Header().Set("Content-Type", eventsMediaType)
	e.response.Header().Set("X-Accel-Buffering", "no")
	for {
		text := []byte(":\n\n")
		if next, more := e.dequeue(); next != nil {
			text = next.encode()
		} else if !more {
			return
		} else if e.awaitEvent() {
			continue
		}
		if _, err := e.response.Write(text); err != nil || http.NewResponseController(e.response.Writer).Flush() != nil {
			break
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed, e.queue, e.open = true, nil, nil
}

// awaitEvent is false when a heartbeat is due.
func (e *eventStream) awaitEvent() bool {
	select {
	case <-e.queued:
		return true
	case <-time.After(heartbeat):
		return false
	}
}

func (e *event) encode() []byte {
	value := e.value
	if e.output != nil {
		var chunk client.Chunk
		chunk.Data, chunk.Encoding = client.Encode(e.output)
		value = chunk
	}
	line, _ := wire.Marshal(value) // every event is a plain struct
	return slices.Concat([]byte("event: "+e.name+"\ndata: "), line, []byte("\n\n"))
}

// finish queues the rest of a response: all of it, if it is a replay and nothing was streamed.
func (e *eventStream) finish(response client.Response) {
	result := *response.Result
	if !e.begun() {
		e.send(client.EventDecision, response.Decision)
		stdout, _ := client.Decode(result.Stdout, result.StdoutEncoding) // the gateway encoded both
		stderr, _ := client.Decode(result.Stderr, result.StderrEncoding)
		_, _ = e.stdout.Write(stdout) // the queue takes everything
		_, _ = e.stderr.Write(stderr)
	}
	e.stdout.Flush()
	e.stderr.Flush()
	if response.Resumed != nil {
		e.send(client.EventResumed, response.Resumed)
	}
	result.Stdout, result.StdoutEncoding = client.Encode(nil)
	result.Stderr, result.StderrEncoding = client.Encode(nil)
	e.send(client.EventResult, result)
}

// close returns when the client has been sent every event, has stalled or has left.
func (e *eventStream) close() {
	e.mu.Lock()
	e.closed = true
	started := e.started
	e.mu.Unlock()
	if started {
		e.wake()
		<-e.written
	}
}
