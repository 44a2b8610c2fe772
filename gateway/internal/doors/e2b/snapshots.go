package e2b

import (
	"net/http"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

const useSnapshotID = "keep the id that createSnapshot returns"

func describeSnapshot(snapshot client.Snapshot) object {
	return object{"snapshotID": snapshot.ID, "names": []string{}}
}

func (d *door) createSnapshot(k *call) error {
	var body otherFields
	if err := k.readJSON(&body); err != nil {
		return err
	}
	if err := body.check("", map[string][2]string{"name": {"names of snapshots", useSnapshotID}}); err != nil {
		return err
	}
	taken, err := d.Service.Snapshot(k.ctx, k.who, k.id, client.SnapshotRequest{})
	if err != nil {
		return withWorkspaceAdvice(err)
	}
	return rest.Reply(k.Context, http.StatusCreated, describeSnapshot(*taken.Snapshot))
}

func (d *door) listSnapshots(k *call) error {
	query, err := parseListQuery(k.Request().URL.RawQuery, "sandboxID", "name")
	if err != nil {
		return err
	}
	if query.Has("name") {
		return notServed("names of snapshots", useSnapshotID)
	}
	list, err := d.Service.Snapshots(k.ctx, k.who.Name)
	if err != nil {
		return err
	}
	matching := slices.DeleteFunc(list.Snapshots, func(s client.Snapshot) bool { return query.Has("sandboxID") && s.Sandbox != query.Get("sandboxID") })
	return replyPage(k, query, matching, func(s client.Snapshot) string { return s.ID }, describeSnapshot)
}

func (d *door) deleteSnapshot(k *call) error {
	return k.done(d.Service.DeleteSnapshot(k.who.Name, k.id))
}
