package rest

import (
	"bufio"
	"context"
	"fmt"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

func (s *Server) diskRoutes() []Route {
	service := s.options.Service
	return []Route{
		{ID: "listChanges", Method: http.MethodGet, Path: oneSandbox + "/changes", Summary: "List what was added, changed and deleted on a sandbox's disk", Reply: client.ChangeList{}, Handle: s.listChanges},
		startRoute(s, Route{ID: "createSnapshot", Path: oneSandbox + "/snapshots", Summary: "Keep a copy of a sandbox's disk", Status: http.StatusCreated, OptionalBody: true},
			func(ctx context.Context, who admission.Caller, id string, body client.SnapshotRequest, _ sandboxes.Observer) (client.Response, error) {
				return service.Snapshot(ctx, who, id, body)
			}),
		{
			ID: "listSnapshots", Method: http.MethodGet, Path: "/v1/snapshots", Summary: "List the caller's snapshots", Reply: client.SnapshotList{},
			Handle: handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (client.SnapshotList, error) {
				return service.Snapshots(c.Request().Context(), who.Name)
			}),
		},
		{
			ID: "deleteSnapshot", Method: http.MethodDelete, Path: "/v1/snapshots/{id}", Summary: "Remove a snapshot", Status: http.StatusNoContent,
			Handle: handleEmpty(func(c echo.Context, who admission.Caller) error {
				return service.DeleteSnapshot(who.Name, c.Param("id"))
			}),
		},
	}
}

func (s *Server) listChanges(c echo.Context, who auth.Principal) error {
	sandbox, err := s.sandbox(c, who)
	if err != nil {
		return err
	}
	return writeChanges(c, func(each func(runner.Change) error) (bool, error) {
		return sandbox.Changes(c.Request().Context(), CallerOf(c), each)
	})
}

// writeChanges writes a [client.ChangeList] as it is read, since it may be far larger than a response that is held whole.
func writeChanges(c echo.Context, read func(each func(runner.Change) error) (truncated bool, err error)) error {
	c.Response().Header().Set("Content-Type", "application/json")
	// The buffer also lets an early failure be reported as an error. Its last write reports those before it.
	list, separator := bufio.NewWriterSize(c.Response(), writeChunk), ""
	_, _ = list.WriteString(`{"changes":[`)
	truncated, err := read(func(change runner.Change) error {
		_, _ = list.WriteString(separator)
		separator = ","
		return wire.Encode(list, wire.Change(change))
	})
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(list, "],\"truncated\":%t}\n", truncated)
	return list.Flush()
}
