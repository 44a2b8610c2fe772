package sandboxes

import (
	"context"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Peers knows the sandboxes of all replicas.
type Peers interface {
	AddSandbox(principal string, sandbox client.Sandbox) error
	// Sandbox returns nil if there is none, and an outcome if it has ended.
	Sandbox(ctx context.Context, principal, id string) (sandbox *client.Sandbox, outcome string, err error)
	SandboxesElsewhere(ctx context.Context, principal string) ([]client.Sandbox, error)
}

// elsewhere describes a sandbox that this replica does not have.
func (s *Service) elsewhere(ctx context.Context, owner, id string) (client.Sandbox, error) {
	if s.Peers == nil {
		return client.Sandbox{}, admission.NotFound()
	}
	sandbox, outcome, err := s.Peers.Sandbox(ctx, owner, id)
	switch {
	case err != nil:
		return client.Sandbox{}, err
	case sandbox == nil:
		return client.Sandbox{}, admission.NotFound()
	case outcome == audit.StatusUnknown:
		sandbox.State, sandbox.EndReason = stateEnded, string(admission.EndLost)
	case outcome != "":
		sandbox.State, sandbox.EndReason = stateEnded, outcome
	}
	return *sandbox, nil
}

// unusable says why a sandbox that this replica does not have cannot be used here.
func unusable(sandbox client.Sandbox) error {
	if sandbox.State == stateEnded {
		return admission.EndReason(sandbox.EndReason).Problem()
	}
	return problem.New(http.StatusMisdirectedRequest, "wrong_replica", "another replica runs this sandbox, and a batch of calls is not passed on; send each call by itself")
}
