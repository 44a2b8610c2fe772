# METADATA
# title: A profile that the principal may use
# description: >-
#   The profile exists, and is among the principal's. `"*"` leaves out `workspace` and any profile with `root`.
# custom:
#   example: >-
#     `"profile": "huge"`
#   settings: profiles
package sallyport.rules.limits.profile

import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": "/profile",
	"message": "this profile does not exist, or is not one that you may use",
	"hint": _hint,
	"fix": _fix,
} if {
	not _usable
}

_usable if input.profile in terms.profiles

_hint := sprintf("%s; the label workspace=true grants this one", [_yours]) if {
	input.profile == "workspace"
} else := _yours

_yours := sprintf("your profiles are: %s", [concat(", ", terms.profiles)])

_instead := terms.sandbox_fallback if {
	input.action == "create"
} else := terms.fallback

default _fix := []

# What was allowed only under the refused profile has to go with it.
_fix := array.flatten([
	patch.change("/profile", _instead),
	lib.unsize_tmpfs, lib.unsize_shm, _noexec, _isolation, sort(_without_root), sort(_without_disk),
]) if {
	input.request.profile
	not lib.in_sandbox
	_instead in terms.profiles
}

_noexec := [patch.change(sprintf("/container/tmpfs/%d/exec", [index]), false) |
	some index, tmpfs in input.request.container.tmpfs
	tmpfs.exec
]

_isolation := [patch.remove("/container/isolation") |
	terms.rank[input.request.container.isolation] < terms.rank[terms.least_isolation(_instead)]
]

_without_root contains op if {
	lib.has_root(input.profile)
	not lib.has_root(_instead)
	some op in _undo_root
}

_undo_root contains patch.remove("/user") if input.request.program.user

_undo_root contains patch.change("/container/user", lib.nobody) if {
	user := input.request.container.user
	not lib.unprivileged(user)
}

_undo_root contains patch.remove("/container/cap_add") if input.request.container.cap_add

_undo_root contains patch.change("/container/cap_drop", ["ALL"]) if input.request.container.cap_drop != ["ALL"]

_without_disk contains op if {
	lib.has_disk(input.profile)
	not lib.has_disk(_instead)
	some op in _undo_disk
}

_undo_disk contains patch.remove("/limits/disk") if input.request.limits.disk_bytes

_undo_disk contains patch.change("/container/read_only", true) if input.request.container.read_only == false

_undo_disk contains patch.remove(sprintf("/container/mounts/%d", [index])) if {
	some index, mount in input.request.container.mounts
	lib.anonymous(mount)
}
