# METADATA
# title: An exec leaves its sandbox as it is
# description: >-
#   A sandbox's container is fixed when it is created. An exec that asks for
#   other container limits or another profile is refused rather than ignored. So is an exec or a run that asks for
#   another user than the container's, unless the container's root can switch users.
# custom:
#   example: >-
#     An exec with `"limits": {"memory": "1GiB"}`
package sallyport.rules.isolation.unchanged

import data.sallyport.lib
import data.sallyport.patch

deny contains {
	"field": field,
	"message": "this was fixed when the sandbox was created, and an exec cannot change it",
	"hint": "leave it out, or create another sandbox",
	"fix": [patch.remove(field)],
} if {
	input.action == "exec"
	some field in _changed
}

deny contains {
	"field": "/user",
	"message": "this container runs every program as its own user",
	"hint": lib.or_workspace("leave the user out", "root or another user"),
	"fix": [patch.remove("/user")],
} if {
	lib.numeric_root(input.request.program.user) != input.spec.container.user
	not _switches
}

_switches if input.spec.program.user

_limits := {"memory": "memory_bytes", "swap": "swap_bytes", "cpus": "millicores", "pids": "pids", "disk": "disk_bytes"}

_changed contains "/container/user" if {
	lib.numeric_root(input.request.container.user) != lib.numeric_root(input.spec.container.user)
	not _switches
}

_changed contains "/container/shm_size" if input.request.container.shm_bytes != input.spec.container.shm_bytes

_changed contains concat("/", ["/container", name]) if {
	some name, value in object.remove(input.request.container, ["user", "shm_bytes"])
	value != input.spec.container[name]
	[name, value, input.spec.container[name]] != ["network", "none", "policy"]
}

_changed contains concat("/", ["/limits", name]) if {
	some name, key in _limits
	input.request.limits[key] != input.spec.container.limits[key]
}

_changed contains "/profile" if input.request.profile != input.profile

_changed contains "/caches" if {
	some cache in input.request.caches
	not cache in input.spec.container.mounts
}
