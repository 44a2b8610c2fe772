package sandboxes

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// The states of a sandbox's main program, as Docker names them.
const (
	StatusCreated = "created"
	StatusRunning = "running"
	StatusExited  = "exited"
)

// Sandbox is a principal's long-lived container, with its processes. The exported fields are read-only.
//
// A sandbox with no main program has only its container, and ends with it. One with a main program
// is what a Docker client calls a container. Its container starts at creation and outlives the
// program for a while, so that files can be copied; a later start gives it a new one if need be.
type Sandbox struct {
	// Config is zero for a sandbox with no main program.
	Config
	ID      string
	Created time.Time

	tenant *Tenant
	output *outputBuffer
	// removed is closed when the sandbox and its container are gone.
	removed chan struct{}

	// lifecycle is held to start, to delete the container and to remove. Take it before mu,
	// and never wait for one sandbox's while holding another's.
	lifecycle sync.Mutex
	// transfers and restarts count those in progress.
	transfers, restarts atomic.Int32

	mu    sync.Mutex
	state State
	execs []*Exec
}

// State is the part of a sandbox that changes.
type State struct {
	Status string
	// Container may have ended.
	Container *admission.Container
	// Main is the run in progress, or else the next, and Exit is how the last one ended.
	Main              *Process
	Exit              Exit
	Started, Finished time.Time
}

// State returns a snapshot.
func (sb *Sandbox) State() State {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.state
}

// Running is [Sandbox.State] for a sandbox whose main program must be running.
func (sb *Sandbox) Running() (State, error) {
	s := sb.State()
	if s.Status != StatusRunning {
		return s, problem.New(http.StatusConflict, "container_not_running", "container %s is not running", sb.ID)
	}
	return s, nil
}

// Removed is closed when the sandbox is gone.
func (sb *Sandbox) Removed() <-chan struct{} { return sb.removed }

// Output returns the state and a cursor on the main program's output, both as of one moment. With past,
// the cursor begins with the output so far, and follow says whether it goes on. The caller closes it.
func (sb *Sandbox) Output(past bool, follow func(status string) bool) (State, *Cursor, error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if closed(sb.removed) {
		return State{}, nil, errNoContainer(sb.Name)
	}
	return sb.state, sb.output.open(past, follow(sb.state.Status)), nil
}

// endRun ends the current run of the main program, which may never have begun, and every exec with it.
func (sb *Sandbox) endRun(exit Exit) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	s := &sb.state
	s.Main.finish(exit)
	sb.output.endRun()
	s.Status, s.Exit, s.Finished, s.Main = StatusExited, exit, sb.tenant.service.Now(), sb.tenant.newProcess(context.Background())
}
