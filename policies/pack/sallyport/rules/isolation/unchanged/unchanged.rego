# METADATA
# title: An exec leaves its sandbox as it is
# description: >-
#   A sandbox's container is fixed when it is created. An exec that asks for another user,
#   other container limits or another profile is refused rather than ignored.
# custom:
#   example: >-
#     An exec with `"limits": {"memory": "1GiB"}`
package sallyport.rules.isolation.unchanged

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

_changed contains concat("/", ["/container", name]) if {
	some name, value in input.request.container
	value != input.spec.container[name]
	[name, value, input.spec.container[name]] != ["network", "none", "policy"]
}

_changed contains concat("/", ["/limits", name]) if {
	some name, key in {"memory": "memory_bytes", "swap": "swap_bytes", "cpus": "millicores", "pids": "pids"}
	input.request.limits[key] != input.spec.container.limits[key]
}

_changed contains "/profile" if input.request.profile != input.profile

_changed contains "/caches" if {
	some cache in input.request.caches
	not cache in input.spec.container.mounts
}
