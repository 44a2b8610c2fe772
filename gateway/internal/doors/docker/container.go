package docker

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// The states of a container, as Docker names them.
const (
	statusCreated = "created"
	statusRunning = "running"
	statusExited  = "exited"
)

// container is what a Docker client takes for one. Its sandbox starts when it is
// created, and outlives its main process for a while so that its files can be copied.
type container struct {
	id, name string
	space    *space
	order    *order
	// bodyBytes is the size of the create call's body, and size what the principal has been charged.
	bodyBytes, size int
	created         time.Time
	output          *outputBuffer
	// removed is closed when the container and its sandbox are gone.
	removed chan struct{}

	// turn is held to start, to give up the sandbox and to remove. It is taken before mu.
	// Nobody who holds one container's turn may wait for another's.
	turn sync.Mutex

	mu sync.Mutex
	state
	execs []*exec
	// transfers and restarts count those in progress.
	transfers, restarts int
}

// state is the part of a container that changes.
type state struct {
	status string
	// sandbox may have ended.
	sandbox *admission.Container
	// main is the run in progress, or else the next.
	main              *process
	exit              exit
	started, finished time.Time
}

func (c *container) snapshot() state {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// count adds one to a counter of the container's, until the returned function is called.
func (c *container) count(counter *int) (done func()) {
	add := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		*counter += n
	}
	add(1)
	return func() { add(-1) }
}

// running returns the state of a container that must be running.
func (c *container) running() (state, error) {
	s := c.snapshot()
	if s.status != statusRunning {
		return s, problem.New(http.StatusConflict, "container_not_running", "container %s is not running", c.id)
	}
	return s, nil
}

// endRun ends the current run, which may never have begun, and every exec with it.
func (c *container) endRun(ended exit, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.main.finish(ended)
	c.output.endRun()
	c.status, c.exit, c.finished, c.main = statusExited, ended, at, c.space.newProcess(context.Background())
}

// autoRemove removes a container that was created with --rm, if it has stopped for good.
func (c *container) autoRemove() {
	due := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.order.autoRemove && c.status == statusExited && c.restarts == 0
	}
	if !due() {
		return
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	if due() {
		c.remove()
	}
}

// remove returns when the sandbox is gone and its quota is free. The caller holds the turn.
func (c *container) remove() {
	if closed(c.removed) {
		return
	}
	s := c.snapshot()
	if s.status == statusRunning {
		s.main.kill()
		<-s.main.done
	}
	s.sandbox.Delete()
	c.space.drop(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.removed)
	// Clients may be attached to a run that will never come, or waiting for it.
	c.main.finish(c.exit)
	c.output.endRun()
	c.output.discard()
	for _, e := range c.execs {
		c.space.refund(e.size)
	}
	c.execs = nil
}

// watch returns the state and a cursor, both of one moment. With past the cursor
// begins with the output so far, and follow says whether it goes on from there.
func (c *container) watch(past bool, follow func(status string) bool) (state, *cursor, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if closed(c.removed) {
		return state{}, nil, errNoContainer(c.name)
	}
	return c.state, c.output.open(past, follow(c.status)), nil
}
