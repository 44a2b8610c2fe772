package export

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// The schema's numbers for an API Activity event.
const (
	ocsfVersion  = "1.4.0" // the first in which this class has the security_control profile
	ocsfCategory = 6
	ocsfClass    = 6003
)

// enum is a number of the schema with its caption.
type enum struct {
	id   int
	name string
}

type object = map[string]any

// newActivity describes a leaf as an OCSF API Activity event. It holds no payload.
func newActivity(r audit.Record, origin string) object {
	leaf, activity := r.Leaf, activityOf(r.Leaf)
	severity, status := enum{1, "Informational"}, statusOf(leaf)
	if status.id == 2 {
		severity = enum{2, "Low"}
	}
	event := object{
		"category_uid": ocsfCategory, "category_name": "Application Activity",
		"class_uid": ocsfClass, "class_name": "API Activity",
		"activity_id": activity.id, "activity_name": activity.name, "type_uid": ocsfClass*100 + activity.id,
		"severity_id": severity.id, "severity": severity.name, "status_id": status.id, "status": status.name,
		"time": leaf.Time.UnixMilli(),
		"metadata": object{
			"version": ocsfVersion, "uid": leaf.ID, "correlation_uid": cmp.Or(leaf.Parent, leaf.ID), "sequence": r.Index, "log_name": origin,
			"profiles": []string{"security_control"}, "product": object{"name": "Sallyport", "vendor_name": "Sallyport"},
		},
		"actor":        object{"user": object{"name": cmp.Or(leaf.Principal, "system")}},
		"api":          object{"operation": strings.TrimSuffix(leaf.Kind+"."+leaf.Action, "."), "service": object{"name": "sallyport"}},
		"src_endpoint": object{"name": cmp.Or(leaf.Door, "internal")},
		"action_id":    0,
		"unmapped":     object{"sallyport": json.RawMessage(r.Bytes), "dry_run": leaf.IsDryRun()},
	}
	switch {
	case leaf.Verdict == audit.VerdictDeny || leaf.Kind == audit.KindRefusal:
		event["action_id"], event["action"], event["disposition_id"], event["disposition"] = 2, "Denied", 2, "Blocked"
	case leaf.Verdict == audit.VerdictAllow:
		event["action_id"], event["action"], event["disposition_id"], event["disposition"] = 1, "Allowed", 1, "Allowed"
	}
	if leaf.Kind == audit.KindShadow || leaf.IsDryRun() { // the verdict had no effect
		event["action_id"], event["action"], event["disposition_id"], event["disposition"] = 0, "Unknown", 17, "Logged"
	}
	if leaf.Status != "" {
		event["status_code"] = leaf.Status
	}
	if len(leaf.Rules) > 0 {
		event["status_detail"] = strings.Join(leaf.Rules, " ")
	}
	if leaf.Image != "" {
		event["resources"] = []object{{"type": "container image", "uid": leaf.Image}}
	}
	return event
}

func activityOf(leaf audit.Leaf) enum {
	switch {
	case leaf.IsDryRun():
		return enum{99, "Dry run"}
	case leaf.Kind == audit.KindAccess, leaf.Kind == audit.KindSandbox && leaf.Action == audit.ActionChanges, leaf.Kind == audit.KindDecision && leaf.Action == "get":
		return enum{2, "Read"}
	case leaf.Kind == audit.KindErasure, leaf.Kind == audit.KindSandbox, leaf.Kind == audit.KindToken && leaf.Action == "revoke":
		return enum{4, "Delete"}
	case leaf.Kind == audit.KindDecision, leaf.Kind == audit.KindToken, leaf.Kind == audit.KindPredicate:
		return enum{1, "Create"}
	case leaf.Erasable():
		return enum{99, leaf.Kind}
	}
	return enum{3, "Update"}
}

func statusOf(leaf audit.Leaf) enum {
	switch {
	case leaf.Status == audit.StatusUnknown:
		return enum{0, "Unknown"}
	case leaf.Verdict == audit.VerdictDeny, leaf.Kind == audit.KindRefusal, leaf.Status == "failed":
		return enum{2, "Failure"}
	case leaf.Status != "" && leaf.Status != "exited":
		return enum{99, leaf.Status}
	}
	return enum{1, "Success"}
}
