# METADATA
# title: Not root
# description: >-
#   The user is a numeric `uid:gid` with neither part 0. A name is refused because the image
#   decides what it maps to, and a bare uid because its group would be 0.
#   A profile with `root` may run programs as root or as any other user, where that root is not the host's:
#   in a user namespace, under gVisor or in a microVM. Elsewhere `isolation.enforced` needs `user_namespace` to be
#   accepted. Such a root gets no writable host mount, even where `mounts.read_only` is waived.
# custom:
#   example: >-
#     `"container": {"user": "0:0"}`
#   settings: root
package sallyport.rules.user.non_root

import data.sallyport.lib
import data.sallyport.patch

deny contains _finding if not _safe

# Root could leave a set-uid program there, or give a file to any of the host's users.
deny contains object.union(finding, {"fix": lib.make_read_only(finding.field)}) if {
	lib.root_allowed
	input.spec.container.user == lib.root
	some index, mount in input.spec.container.mounts
	lib.has_source(mount)
	not _read_only(mount)
	finding := lib.mount(index, "root may not write to a mount from the host", "make it read-only")
}

_read_only(mount) if mount.read_only == true

# The container has the program's user where a request with root has dropped the capabilities to switch.
_finding := {"field": "/user", "message": _message, "hint": _hint, "fix": [patch.change("/user", lib.nobody)]} if {
	lib.has_root(input.profile)
	not lib.in_sandbox
	input.request.program.user == input.spec.container.user
} else := lib.setting("user", lib.nobody, _message, _hint)

_message := "the user must be a numeric uid:gid, and neither may be 0"

_hint := "run as 65534:65534, or keep the capabilities SETUID and SETGID" if {
	lib.has_root(input.profile)
} else := lib.or_workspace("run as 65534:65534, or leave the user to the profile", "root")

_safe if {
	lib.unprivileged(input.spec.container.user)
	lib.unprivileged(object.get(input.request.container, "user", lib.nobody))
	not input.spec.program.user
}

_safe if {
	lib.root_allowed
	input.spec.container.user == lib.root
}
