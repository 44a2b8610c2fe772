//go:build postgres

package e2e

import (
	"net/http"
	"testing"
	"time"
)

func TestReplicasPassE2BCallsToTheOwner(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, e2bOptions("", ""))
	for _, key := range []string{a.Agent.Token, workspaceUser(t, a, "coder").Token} {
		box := e2bCreate(t, a, key, `{"timeout": 600, "metadata": {"task": "7"}}`)
		box.g = b
		box.write("note", "sent through the other")
		box.prints("cat note", "sent through the other")
		wantAnswer(t, box.call(http.MethodPost, "/execute", `{"code": "6 * 7"}`), http.StatusOK, `"text":"42"`)
		wantAnswer(t, box.control(http.MethodPost, "/sandboxes/ID/timeout", `{"timeout": 7200}`), http.StatusNoContent, "")
		listed := fromJSON[[]e2bBox](t, box.control(http.MethodGet, "/v2/sandboxes?metadata=task%3D7", "").Body)
		if len(listed) != 1 || listed[0].ID != box.ID || time.Until(listed[0].EndAt) < time.Hour {
			t.Errorf("the other replica lists %+v", listed)
		}
		if key != a.Agent.Token {
			snapshot := fromJSON[struct{ SnapshotID string }](t, box.control(http.MethodPost, "/sandboxes/ID/snapshots", "").Body).SnapshotID
			wantAnswer(t, box.control(http.MethodPost, "/sandboxes/ID/pause", ""), http.StatusNoContent, "")
			wantAnswer(t, box.control(http.MethodGet, "/v2/sandboxes?state=paused", ""), http.StatusOK, box.ID)
			box.describes(http.MethodPost, "/sandboxes/ID/connect", "", http.StatusCreated).prints("cat note", "sent through the other")
			copied := e2bCreate(t, b, key, `{"templateID": "`+snapshot+`"}`)
			copied.prints("cat note", "sent through the other")
			wantAnswer(t, copied.control(http.MethodDelete, "/sandboxes/ID", ""), http.StatusNoContent, "")
			wantAnswer(t, box.control(http.MethodDelete, "/templates/"+snapshot, ""), http.StatusNoContent, "")
		}
		wantAnswer(t, box.control(http.MethodDelete, "/sandboxes/ID", ""), http.StatusNoContent, "")
		wantAnswer(t, box.call(http.MethodGet, "/health", ""), http.StatusBadGateway, "not running")
	}
}
