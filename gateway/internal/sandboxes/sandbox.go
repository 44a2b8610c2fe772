package sandboxes

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// The states of a sandbox's main program, as Docker names them.
const (
	StatusCreated = "created"
	StatusRunning = "running"
	StatusExited  = "exited"
)

// Sandbox is a principal's long-lived container, with its processes. The exported fields are read-only.
//
// A sandbox with no main program ends with its container, or with its disk if that is kept. One with a main program
// is what a Docker client calls a container. Its container starts at creation and outlives the
// program for a while, so that files can be copied; a later start gives it a new one if need be.
type Sandbox struct {
	// Config is zero for a sandbox with no main program.
	Config
	ID      string
	Created time.Time

	tenant *Tenant
	name   atomic.Pointer[string]
	output *outputBuffer
	// removed is closed when the sandbox and its container are gone.
	removed chan struct{}

	// lifecycle is held to start, to delete the container and to remove. Take it before mu,
	// and never wait for one sandbox's while holding another's.
	lifecycle sync.Mutex
	// transfers and restarts count those in progress.
	transfers, restarts atomic.Int32
	// lastNumber is that of its latest process.
	lastNumber atomic.Uint32
	// cells is full while a cell runs, and saving is held to store the settings.
	cells  chan struct{}
	saving sync.Mutex

	mu    sync.Mutex
	state State
	execs []*Exec
	// contexts and watches are oldest first.
	contexts []*cellContext
	watches  []*Watch
	// untold is set from a resume until the owner has been told of it.
	untold *client.Resumed
}

// Name is that of a sandbox with a main program.
func (sb *Sandbox) Name() string { return *cmp.Or(sb.name.Load(), new("")) }

// State is the part of a sandbox that changes.
type State struct {
	Status string
	// Container may have ended.
	Container *admission.Container
	// Main is the run in progress, or else the next, and Exit is how the last one ended.
	Main              *Process
	Exit              Exit
	Started, Finished time.Time
	// Interrupted says that the gateway's stop or the owner's suspension ended the main program, and that the disk is kept.
	// An exec then resumes the container without that program, which only its owner may choose to run again.
	Interrupted bool
}

// hasDisk reports whether the files are on a kept disk that still exists.
func (s State) hasDisk() bool { return s.Container.Disk != nil && s.Container.Disk.Ended() == "" }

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

// executable is [Sandbox.Running], but also resumes a sandbox that was interrupted.
func (sb *Sandbox) executable(ctx context.Context, who admission.Caller) (State, error) {
	if s := sb.State(); !s.Interrupted || !s.hasDisk() {
		return sb.Running()
	}
	_, err := sb.resumed(ctx, who)
	return sb.State(), err
}

// Removed is closed when the sandbox is gone.
func (sb *Sandbox) Removed() <-chan struct{} { return sb.removed }

// Output returns the state and a cursor on the main program's output, both as of one moment. With past,
// the cursor begins with the output so far, and follow says whether it goes on. The caller closes it.
func (sb *Sandbox) Output(past bool, follow func(status string) bool) (State, *Cursor, error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if closed(sb.removed) {
		return State{}, nil, errNoContainer(sb.Name())
	}
	return sb.state, sb.output.open(past, follow(sb.state.Status)), nil
}

// endRun ends the current run of the main program, which may never have begun, and every exec with it.
func (sb *Sandbox) endRun(exit Exit) {
	s := sb.State()
	reason := s.Container.Ended()
	sb.setExited(exit, s.hasDisk() && (reason == admission.EndStopped || reason == admission.EndPrincipalSuspended))
}

// setExited stores the end of a run before anyone can see it, so a crash never undoes a stop that a client was told of.
func (sb *Sandbox) setExited(exit Exit, interrupted bool) {
	sb.saving.Lock()
	defer sb.saving.Unlock()
	finished := sb.tenant.service.Now()
	apply := func(s *State) {
		s.Status, s.Exit, s.Finished, s.Interrupted = StatusExited, exit, finished, interrupted
	}
	next := sb.State()
	apply(&next)
	_ = sb.store(next) // if the disk is full, a later gateway shows it as interrupted

	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.state.Main.finish(exit)
	sb.output.endRun()
	apply(&sb.state)
	sb.state.Main = sb.tenant.newProcess(context.Background())
}

// forget unlists the sandbox, and frees what is kept of its processes.
func (sb *Sandbox) forget() {
	sb.tenant.drop(sb)
	sb.mu.Lock()
	defer sb.mu.Unlock()
	close(sb.removed)
	if sb.Template != nil {
		// Clients may be attached to a run that will never come, or waiting for it.
		sb.state.Main.finish(sb.state.Exit)
		sb.output.endRun()
		sb.output.discard()
	}
	for _, e := range sb.execs {
		e.free()
	}
	for _, w := range sb.watches {
		w.free()
	}
	sb.execs, sb.contexts, sb.watches = nil, nil, nil
}

// live returns the container in which the sandbox's programs run now.
func (sb *Sandbox) live(ctx context.Context, who admission.Caller) (*admission.Container, error) {
	if sb.Template == nil {
		return sb.resumed(ctx, who)
	}
	s, err := sb.executable(ctx, who)
	return s.Container, err
}

// Top lists all that runs in the sandbox, under a decision of its own.
func (sb *Sandbox) Top(ctx context.Context, who admission.Caller) ([]runner.Process, error) {
	in, err := sb.live(ctx, who)
	if err != nil {
		return nil, err
	}
	grant, err := sb.tenant.service.Gate.Require(ctx, who, admission.NewProcesses(in))
	if err != nil {
		return nil, err
	}
	return grant.Processes(ctx)
}
