package rest

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

// adminRoutes are the kill switch, and the only routes that reach another principal's sandbox.
func (s *Server) adminRoutes() []Route {
	const anySandbox = "/v1/admin/sandboxes/{id}"
	admins := []string{auth.RoleAdmin}
	tokens := func(who admission.Caller) wire.Tokens { return wire.Tokens{Store: s.options.Tokens, By: who.Name} }
	return []Route{
		{
			ID: "suspendPrincipal", Method: http.MethodPost, Path: "/v1/principals/suspend", Summary: "Refuse a principal's requests, and end its work",
			Roles: admins, Body: client.SuspensionRequest{}, Reply: client.Suspension{},
			Handle: handleBody(http.StatusOK, func(ctx context.Context, who admission.Caller, body client.SuspensionRequest) (client.Suspension, error) {
				suspension, err := tokens(who).Suspend(ctx, body)
				if err == nil {
					s.options.Service.Gate.EnforceSuspensions()
				}
				return suspension, err
			}),
		},
		{
			ID: "resumePrincipal", Method: http.MethodPost, Path: "/v1/principals/resume", Summary: "Lift a principal's suspension",
			Roles: admins, Body: client.SuspensionRequest{}, Reply: client.Suspension{},
			Handle: handleBody(http.StatusOK, func(ctx context.Context, who admission.Caller, body client.SuspensionRequest) (client.Suspension, error) {
				return tokens(who).Resume(ctx, body)
			}),
		},
		{
			ID: "listSuspensions", Method: http.MethodGet, Path: "/v1/principals/suspended", Summary: "List the principals that are suspended",
			Roles: []string{auth.RoleAuditor}, Reply: client.SuspensionList{},
			Handle: handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (client.SuspensionList, error) {
				return tokens(who).Suspensions(c.Request().Context())
			}),
		},
		{
			ID: "listAllSandboxes", Method: http.MethodGet, Path: "/v1/admin/sandboxes", Summary: "List every principal's sandboxes, Docker containers and snapshots",
			Query: map[string]string{"principal": "Only this principal's.", "id": "Only the one with this id."},
			Roles: admins, Reply: client.OwnedSandboxList{}, Handle: handleJSON(http.StatusOK, s.listAllSandboxes),
		},
		Route{
			ID: "deleteAnySandbox", Method: http.MethodDelete, Path: anySandbox, Summary: "End anyone's sandbox and remove its files, or remove anyone's snapshot",
			Roles: admins, Status: http.StatusNoContent, Handle: handleEmpty(s.deleteAnySandbox),
		}.Before(s.toHolder),
		Route{
			ID: "listAnyChanges", Method: http.MethodGet, Path: anySandbox + "/changes", Summary: "List the changes on anyone's disk or snapshot, and resume nothing",
			Roles: admins, Reply: client.ChangeList{}, Handle: s.listAnyChanges,
		}.Before(s.toHolder),
	}
}

func (s *Server) listAllSandboxes(c echo.Context, _ admission.Caller) (client.OwnedSandboxList, error) {
	filter := client.SandboxFilter{Principal: c.QueryParam("principal"), ID: c.QueryParam("id")}
	list := client.OwnedSandboxList{Sandboxes: []client.OwnedSandbox{}}
	for _, target := range s.options.Service.AdminTargets() {
		d := target.Description
		if r := s.options.Router.Replica; r != nil {
			d.Replica = r.ID()
		}
		if (filter.Principal == "" || filter.Principal == d.Principal) && (filter.ID == "" || d.HasID(filter.ID)) {
			list.Sandboxes = append(list.Sandboxes, d)
		}
	}
	others, err := s.askReplicas(c, filter)
	for _, other := range others {
		if list.Sandboxes = append(list.Sandboxes, other.Sandboxes...); other.Err != nil {
			list.Unreachable = append(list.Unreachable, other.Peer.ID())
		}
	}
	slices.SortFunc(list.Sandboxes, func(a, b client.OwnedSandbox) int { return cmp.Compare(a.Decision, b.Decision) })
	return list, err
}

// askReplicas asks nobody for a request that another replica has sent.
func (s *Server) askReplicas(c echo.Context, filter client.SandboxFilter) ([]replica.Holdings, error) {
	if !s.options.Router.CanForward(c) {
		return nil, nil
	}
	return s.options.Router.Replica.AskForSandboxes(c.Request().Context(), bearer(c.Request()), filter)
}

// toHolder forwards an admin's request to the replica that has the sandbox in its path.
func (s *Server) toHolder(c echo.Context, _ auth.Principal) (bool, error) {
	id := c.Param("id")
	if _, err := s.options.Service.FindAdminTarget(id); err == nil || id == "" {
		return false, nil
	}
	others, err := s.askReplicas(c, client.SandboxFilter{ID: id})
	for _, other := range others {
		if len(other.Sandboxes) > 0 {
			return s.options.Router.forward(c, other.Peer, nil)
		}
		if other.Err != nil {
			err = problem.New(http.StatusServiceUnavailable, "replica_unreachable", "replica %s did not answer, and may have that sandbox", other.Peer.ID()).Retry(2).Because(other.Err)
		}
	}
	return err != nil, err
}

func (s *Server) deleteAnySandbox(c echo.Context, who admission.Caller) error {
	target, err := s.options.Service.FindAdminTarget(c.Param("id"))
	if err != nil {
		return err
	}
	return target.Delete(c.Request().Context(), who)
}

func (s *Server) listAnyChanges(c echo.Context, _ auth.Principal) error {
	target, err := s.options.Service.FindAdminTarget(c.Param("id"))
	if err != nil {
		return err
	}
	return writeChanges(c, func(each func(runner.Change) error) (bool, error) {
		return target.Changes(c.Request().Context(), CallerOf(c), each)
	})
}
