package sandboxes

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// Create starts a sandbox with no main program.
func (s *Service) Create(ctx context.Context, who admission.Caller, body client.Request) (client.Response, error) {
	return s.CreateWith(ctx, who, body, admission.SandboxOptions{})
}

// CreateWith is [Service.Create] with settings that REST does not have.
func (s *Service) CreateWith(ctx context.Context, who admission.Caller, body client.Request, options admission.SandboxOptions) (client.Response, error) {
	parsed, err := s.parser().Parse(policies.ActionCreate, body)
	if err != nil {
		return client.Response{}, err
	}
	kept := body
	kept.Files = nil // they are on the disk
	req := admission.NewCreate(parsed, nil).With(options).Keeping(settings{Request: &kept}.encode())
	if body.Snapshot != "" {
		snapshot, err := s.findSnapshot(ctx, who.Name, body.Snapshot)
		if err == nil {
			req, err = req.FromSnapshot(snapshot)
		}
		if err != nil {
			return client.Response{}, err
		}
	}
	c, err := s.startContainer(ctx, who, req)
	if err != nil {
		return client.Response{}, err
	}
	s.adopt(c)
	if err := s.publish(c); err != nil {
		c.Delete()
		return client.Response{}, problem.From(err).Under(c.Decision)
	}
	return client.Response{Decision: wire.Decision(c.Decision), Sandbox: new(describe(c))}, nil
}

// adopt lists a sandbox with no main program, until its container and any kept disk are gone.
func (s *Service) adopt(c *admission.Container) {
	s.mu.Lock()
	t := s.tenantLocked(c.Owner.Name)
	sb := &Sandbox{ID: c.ID, tenant: t, state: State{Container: c}, removed: make(chan struct{}), cells: make(chan struct{}, 1)}
	t.add(sb)
	s.mu.Unlock()
	gone, stopped := c.Removed(), (<-chan struct{})(nil)
	if c.Disk != nil {
		gone, stopped = c.Disk.Removed(), s.Running.Done()
	}
	go func() {
		select {
		case <-gone:
		case <-stopped:
			return
		}
		last := sb.State().Container
		<-last.Removed()
		s.ended.Add(sb.ID, endedSandbox{last.Owner.Name, describe(last)})
		sb.forget()
	}()
}

func (s *Service) startContainer(ctx context.Context, who admission.Caller, req admission.Request) (*admission.Container, error) {
	grant, err := s.Gate.Require(ctx, who, req)
	if err != nil {
		return nil, err
	}
	return grant.Create(ctx)
}

// Template is a door's decoded request for a sandbox with a main program. It is translated
// afresh for each container and each start, since every one of them is admitted afresh.
type Template interface {
	// ContainerRequest asks for the container. The service sets its image.
	ContainerRequest(request.Parser) (request.Parsed, error)
	// Complete chooses the main program, given the verified image's settings.
	Complete(*request.Parsed, signing.Settings) error
	// MainRequest asks to run the program that a container was admitted with.
	MainRequest(runner.Program) (request.Parsed, error)
}

// Config describes a sandbox with a main program.
type Config struct {
	Template `json:"-"`
	Size     `json:"-"`
	// Body is what Template was decoded from. It is stored with a kept disk.
	Body []byte
	// Image is the reference to verify, and Tag the one to list it under, if any.
	Image, Tag string
	// AutoRemove removes the sandbox when its main program ends.
	AutoRemove bool
	// NamesWorkspace says that the command or the working folder mentions /workspace.
	NamesWorkspace bool
	Terminal       TerminalSize
}

// Create starts the container of a sandbox with a main program. [Sandbox.Start] runs that program.
// It gets a name if name is empty.
func (t *Tenant) Create(ctx context.Context, who admission.Caller, name string, config Config) (*Sandbox, error) {
	sb := t.newSandbox(newID(), name, config)
	if err := t.reserve(sb); err != nil {
		return nil, err
	}
	sb.makeRoom(ctx, who)
	c, err := sb.newContainer(ctx, who, sb.Image, sb.Tag, nil)
	if err == nil {
		err = t.service.publishWithMain(c)
	}
	if err != nil {
		t.drop(sb)
		return nil, err
	}
	sb.Created, sb.state = t.service.Now(), State{Status: StatusCreated, Container: c, Main: t.newProcess(context.Background())}
	t.add(sb)
	return sb, nil
}

func (t *Tenant) newSandbox(id, name string, config Config) *Sandbox {
	sb := &Sandbox{Config: config, ID: id, tenant: t, output: t.output.newBuffer(logBytes, t.service.Now), removed: make(chan struct{})}
	sb.name.Store(new(cmp.Or(name, "sandbox_"+id[:12])))
	return sb
}

// newContainer gives the container the disk of a suspended one, unless that is nil.
func (sb *Sandbox) newContainer(ctx context.Context, who admission.Caller, image, tag string, suspended *admission.Container) (*admission.Container, error) {
	s := sb.tenant.service
	parsed, err := admission.Compute(ctx, func() (request.Parsed, error) { return sb.ContainerRequest(s.parser()) })
	if err != nil {
		return nil, err
	}
	parsed.Facts.Image = image
	req := admission.NewCreate(parsed, func(r *request.Parsed, settings signing.Settings) error {
		return admission.ShareOf(ctx).Compute(ctx, func() error { return sb.Complete(r, settings) })
	})
	if req.Facts.NoWorkspace, err = s.workspaceTaken(ctx, who, req, sb.NamesWorkspace); err != nil {
		return nil, err
	}
	if req = req.Keeping(sb.settings(nil).encode()); suspended != nil {
		req = req.Resuming(suspended)
	}
	c, err := s.startContainer(ctx, who, req)
	if err == nil {
		sb.tenant.RememberImage(KnownImage{Tag: tag, Pinned: c.Decision.PinnedImage(), ID: c.Decision.Image.Config})
	}
	return c, err
}

// newID makes an id in Docker's form. It is not the engine's id of anything.
func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}
