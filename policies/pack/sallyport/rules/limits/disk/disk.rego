# METADATA
# title: A disk within the ceiling
# description: >-
#   Only a profile with a `disk` has one, and only under a writable root. Its size is at least 16 MiB and at most the
#   principal's ceiling. Taking a snapshot, starting from one and resuming a sandbox each need a disk.
# custom:
#   example: >-
#     `"limits": {"disk": "100GiB"}`
#   settings: ceilings.disk
package sallyport.rules.limits.disk

import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.terms

deny contains _finding if _sized

deny contains {
	"field": field,
	"message": "only a sandbox with a disk can have a snapshot, start from one or be resumed",
	"hint": lib.or_workspace("leave the root writable", "a disk"),
	"fix": [patch.change("/container/read_only", false) |
		input.request.container.read_only
		not lib.in_sandbox
		_offered
	],
} if {
	not _sized
	some field in _needed_by
}

_finding := _unwanted("this profile has no disk", lib.or_workspace("leave the limit out", "a disk")) if {
	not _offered
} else := _unwanted("a read-only root has no disk", "leave the limit out, or leave the root writable") if {
	not _writable
} else := lib.limit("disk_bytes") if {
	not lib.in_range("disk_bytes")
}

_unwanted(message, hint) := {"field": "/limits/disk", "message": message, "hint": hint, "fix": _remove}

_remove := [patch.remove("/limits/disk") | input.request.limits.disk_bytes]

_sized if input.spec.container.limits.disk_bytes != 0

# In a sandbox, isolation.unchanged checks what the request asks for.
_sized if {
	input.request.limits.disk_bytes
	not lib.in_sandbox
}

_offered if terms.limits(input.profile).disk_bytes > 0

_writable if input.spec.container.read_only == false

# These avoid the ids, which would be part of the memo's keys.
_needed_by contains "/snapshot" if is_boolean(input.snapshot.signed)

_needed_by contains "" if is_string(input.resume.profile)

_needed_by contains "" if input.action == "snapshot"
