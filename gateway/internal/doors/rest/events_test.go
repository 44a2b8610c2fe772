package rest

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// pausedClient takes nothing until it is resumed, and then fails if it has an error.
type pausedClient struct {
	*httptest.ResponseRecorder
	resume chan struct{}
	err    error
}

func (c pausedClient) Write(p []byte) (int, error) {
	if <-c.resume; c.err != nil {
		return 0, c.err
	}
	return c.ResponseRecorder.Write(p)
}

func streamTo(w http.ResponseWriter) *eventStream { return newEventStream(echo.NewResponse(w, nil)) }

func TestQueuedEventsAreWholeAndKeepCharactersTogether(t *testing.T) {
	t.Parallel()
	paused := pausedClient{ResponseRecorder: httptest.NewRecorder(), resume: make(chan struct{})}
	events, random := streamTo(paused), rand.New(rand.NewPCG(1, 2))
	stream, text := events.observer(), []byte(strings.Repeat("aé€😀", 50_000))
	for i := range int64(1000) {
		stream.Pulling(i, 0)
	}
	for rest := text; len(rest) > 0; {
		// A few large writes, and then more small ones than are kept in order.
		n := min(1+random.IntN(9), len(rest))
		if len(rest) > len(text)/2 {
			n += 2 * eventBytes
		}
		_, _ = stream.Stdout.Write(rest[:n])
		_, _ = stream.Stderr.Write(rest[:n])
		rest = rest[n:]
	}
	events.finish(client.Response{Result: &client.Result{Status: "exited"}})
	close(paused.resume)
	events.close()

	got, names := map[string][]byte{}, []string{}
	for block := range strings.SplitSeq(strings.TrimSpace(paused.Body.String()), "\n\n") {
		name, data, _ := strings.Cut(strings.TrimPrefix(block, "event: "), "\ndata: ")
		var chunk client.Chunk
		if err := json.Unmarshal([]byte(data), &chunk); err != nil || chunk.Encoding == client.EncodingBase64 || len(chunk.Data) > eventBytes {
			t.Fatalf("%v in %.200s", err, block)
		}
		got[name], names = append(got[name], chunk.Data...), append(names, name)
	}
	if !bytes.Equal(got[client.EventStdout], text) || !bytes.Equal(got[client.EventStderr], text) {
		t.Errorf("got %d and %d bytes, want %d each", len(got[client.EventStdout]), len(got[client.EventStderr]), len(text))
	}
	if names[0] != client.EventPull || names[2] == client.EventPull || names[len(names)-1] != client.EventResult || len(names) > orderedEvents+100 {
		t.Errorf("got %d events, from %v to %s", len(names), names[:3], names[len(names)-1])
	}
}

func TestNothingIsQueuedForAClientThatStalled(t *testing.T) {
	t.Parallel()
	stalled := pausedClient{ResponseRecorder: httptest.NewRecorder(), resume: make(chan struct{}), err: os.ErrDeadlineExceeded}
	events := streamTo(stalled)
	_, _ = events.observer().Stdout.Write(make([]byte, 1<<20))
	close(stalled.resume)
	<-events.written
	_, _ = events.observer().Stdout.Write(make([]byte, 1<<20))
	events.finish(client.Response{Result: &client.Result{}})
	if events.close(); len(events.queue) > 0 {
		t.Errorf("%d events are kept", len(events.queue))
	}
}
