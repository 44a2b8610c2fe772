# METADATA
# title: Strict mode leaves nothing unset
# description: >-
#   A principal in strict mode states the memory, CPU and process limits, the network, the user,
#   the read-only root, the dropped capabilities and no-new-privileges itself. Nobody is in
#   strict mode by default. The fix has the profile's values, which in a workspace are root, its capabilities and a
#   writable root.
# custom:
#   example: >-
#     A request with no `limits`, from a principal in strict mode
#   settings: strict
package sallyport.rules.limits.explicit

import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": concat("/", ["", parent, name]),
	"message": sprintf("%s is not set, and your requests must set it", [name]),
	"hint": sprintf("set it to %v", [value]),
	"fix": [_fix(parent, name)],
} if {
	terms.own.strict == true
	input.action in {"run", "create"}
	some parent, members in _unset
	some name, value in members
}

_unset := {"limits": _unset_limits, "container": _unset_container}

_unset_limits[name] := lib.spelled(key, terms.limits(input.profile)[key]) if {
	some name, key in {"memory": "memory_bytes", "cpus": "millicores", "pids": "pids"}
	not key in object.keys(input.request.limits)
}

_unset_container := object.remove(
	object.union(
		{"network": "none", "user": lib.nobody, "read_only": true, "cap_drop": ["ALL"], "no_new_privileges": true},
		_of_profile,
	),
	object.keys(input.request.container),
)

# The fix for a profile that the principal may not use leaves it, so that profile's values would not do.
_usable if input.profile in terms.profiles

_of_profile["user"] := lib.root if {
	_usable
	lib.has_root(input.profile)
}

# A request that drops ALL itself keeps only what it adds.
_of_profile["cap_add"] := lib.root_capabilities if {
	_usable
	lib.has_root(input.profile)
	not input.request.container.cap_drop
}

_of_profile["read_only"] := false if {
	_usable
	terms.limits(input.profile).disk_bytes > 0
}

# A member cannot be added to an object that the request may not have. The ttl is not a member of "limits" there.
_fix(parent, name) := patch.add(concat("/", ["", parent, name]), _unset[parent][name]) if {
	count(object.remove(object.get(_request, parent, {}), ["ttl_ms"])) > 0
} else := patch.add(concat("/", ["", parent]), _unset[parent])

_request := {"limits": input.request.limits, "container": input.request.container}
