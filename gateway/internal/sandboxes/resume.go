package sandboxes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// exitInterrupted is Docker's exit code for a container that was running when its daemon stopped.
const exitInterrupted = 255

// settings are stored with a kept disk, so that a later gateway can ask for its container again.
type settings struct {
	// Request is that of a sandbox with no main program. The rest is for one that has.
	Request *client.Request `json:"request,omitempty"`
	Config  *Config         `json:"config,omitempty"`
	ID      string          `json:"id,omitempty"`
	Name    string          `json:"name,omitempty"`
	// Stopped is nil unless the main program has ended while its container lived.
	Stopped *lastRun `json:"stopped,omitempty"`
}

type lastRun struct {
	Code              int
	Started, Finished time.Time
}

func (s settings) encode() []byte {
	text, _ := json.Marshal(s) // it holds only what was decoded from JSON
	return text
}

func settingsOf(disk *admission.Disk) (s settings, err error) {
	text, err := disk.Settings()
	if err != nil {
		return s, err
	}
	return s, json.Unmarshal(text, &s)
}

func (sb *Sandbox) settings(stopped *lastRun) settings {
	return settings{Config: &sb.Config, ID: sb.ID, Name: sb.Name(), Stopped: stopped}
}

// save stores the name and the state of a sandbox with a main program, if its disk is kept.
func (sb *Sandbox) save() error {
	sb.saving.Lock()
	defer sb.saving.Unlock()
	return sb.store(sb.State())
}

// store is called with the saving lock held.
func (sb *Sandbox) store(s State) error {
	if !s.hasDisk() {
		return nil
	}
	var stopped *lastRun
	if s.Status == StatusExited && !s.Interrupted {
		stopped = &lastRun{s.Exit.Code, s.Started, s.Finished}
	}
	return s.Container.Disk.SetSettings(sb.settings(stopped).encode())
}

// Restore lists, as suspended, the sandboxes whose disks the last gateway kept. decode reads a [Config.Body].
// It goes on after a failure, since one sandbox must not keep the others from their files.
func (s *Service) Restore(ctx context.Context, decode func(body []byte) (Template, error)) error {
	suspended, err := s.Gate.RestoreDisks(ctx)
	for _, c := range suspended {
		kept, failure := settingsOf(c.Disk)
		switch {
		case failure != nil:
		case kept.Config == nil:
			s.adopt(c)
		default:
			failure = s.restoreWithMain(c, kept, decode)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", c.ID, failure))
		}
	}
	return errors.Join(err, s.announce(suspended))
}

func (s *Service) restoreWithMain(c *admission.Container, kept settings, decode func([]byte) (Template, error)) (err error) {
	config := *kept.Config
	if config.Template, err = decode(config.Body); err != nil {
		return err
	}
	config.Size = SizeOf(config.Body)
	t, err := s.Enter(c.Owner.Name)
	if err != nil {
		return err
	}
	defer t.Leave()
	sb := t.newSandbox(kept.ID, kept.Name, config)
	sb.Created, sb.state = c.Created, State{
		Status: StatusExited, Container: c, Main: t.newProcess(context.Background()), Started: c.Created, Finished: s.Now(), Interrupted: true,
		Exit: Exit{Code: exitInterrupted, Reason: "the gateway stopped, so the container's processes ended; its files are kept, for an exec, a copy or a start"},
	}
	if run := kept.Stopped; run != nil {
		sb.state.Exit, sb.state.Started, sb.state.Finished, sb.state.Interrupted = Exit{Code: run.Code}, run.Started, run.Finished, false
	}
	if err := t.reserve(sb); err != nil {
		return err
	}
	t.add(sb)
	return nil
}

// resumed returns the sandbox's container, after giving it a new one if it is suspended. That container may still have ended.
func (sb *Sandbox) resumed(ctx context.Context, who admission.Caller) (*admission.Container, error) {
	if c := sb.State().Container; c.Disk == nil {
		return c, nil
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	return sb.resume(ctx, who)
}

// resume is [Sandbox.resumed] with the lifecycle lock held.
func (sb *Sandbox) resume(ctx context.Context, who admission.Caller) (*admission.Container, error) {
	old := sb.State().Container
	if !old.Dead() || !old.Suspended() {
		return old, nil
	}
	<-old.Removed()
	c, err := sb.containerOn(ctx, who, old)
	if err != nil {
		return nil, err
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.state.Container = c
	sb.untold = &client.Resumed{
		Decision: c.Decision.ID,
		Detail:   fmt.Sprintf("the sandbox was resumed in a new container, because %v; its files are as they were, and its processes have ended", old.Ended()),
	}
	return c, nil
}

func (sb *Sandbox) containerOn(ctx context.Context, who admission.Caller, suspended *admission.Container) (*admission.Container, error) {
	if sb.Template != nil {
		return sb.newContainer(ctx, who, suspended.Decision.PinnedImage(), "", suspended)
	}
	kept, err := settingsOf(suspended.Disk)
	if err != nil {
		return nil, err
	}
	s := sb.tenant.service
	parsed, err := s.parseBody(ctx, policies.ActionCreate, *kept.Request)
	if err != nil {
		return nil, err
	}
	c, err := s.startContainer(ctx, who, admission.NewCreate(parsed, nil).Resuming(suspended))
	if err != nil {
		return nil, err
	}
	if suspended.Ended() == admission.EndPaused {
		// The pause put its expiry off. If this fails, that expiry stays, which policy has just allowed.
		_ = c.RenewWithin(ctx, who, c.Disk.Expires.Sub(c.Created))
	}
	if err := s.publish(c); err != nil {
		c.Release()
		return nil, problem.From(err).Under(c.Decision)
	}
	return c, nil
}

// Resumed returns the notice that one of owner's sandboxes was resumed, or nil if the owner has had it. With take, it then has.
func (s *Service) Resumed(owner, id string, take bool) *client.Resumed {
	if sb := s.tenant(owner).byID(id); sb != nil {
		return sb.notice(take)
	}
	return nil
}

func (sb *Sandbox) notice(take bool) *client.Resumed {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	notice := sb.untold
	if take {
		sb.untold = nil
	}
	return notice
}
