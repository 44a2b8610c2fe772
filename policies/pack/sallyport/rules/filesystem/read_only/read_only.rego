# METADATA
# title: A read-only root
# description: >-
#   Programs write to `/workspace` and `/tmp`, which are in memory and sized. A profile with a `disk` has a
#   writable root on it. The back end must hold that disk to its size, or `isolation.enforced` needs `disk` to be
#   accepted.
# custom:
#   example: >-
#     `"container": {"read_only": false}`
#   settings: disk
package sallyport.rules.filesystem.read_only

import data.sallyport.lib

deny contains _finding if not _safe

# The fix for a disk of no size is that of limits.disk.
_finding := {
	"field": "/limits/disk",
	"message": "a writable root file system needs a disk",
	"hint": "leave the disk's size to the profile",
	"fix": [],
} if {
	lib.has_disk(input.profile)
	input.request.limits.disk_bytes <= 0
} else := lib.setting(
	"read_only", true,
	"the root file system must be read-only",
	lib.or_workspace("make it read-only, and write to /workspace or /tmp", "a writable root"),
)

_safe if input.spec.container.read_only == true

_safe if {
	lib.on_disk
	_held
}

_held if input.host.disk_limit in {"own", "quota"}

# isolation.enforced denies this unless data accepts it.
_held if "disk" in input.spec.container.unenforced

# A sandbox keeps the disk with which it was admitted, also while the back end's facts are not known.
_held if lib.in_sandbox
