# METADATA
# title: Strict mode leaves nothing unset
# description: >-
#   A principal in strict mode states the memory, CPU and process limits, the network, the user,
#   the read-only root, the dropped capabilities and no-new-privileges itself. Nobody is in
#   strict mode by default.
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
	{"network": "none", "user": lib.nobody, "read_only": true, "cap_drop": ["ALL"], "no_new_privileges": true},
	object.keys(input.request.container),
)

# A member cannot be added to an object that the request may not have. The ttl is not a member of "limits" there.
_fix(parent, name) := patch.add(concat("/", ["", parent, name]), _unset[parent][name]) if {
	count(object.remove(object.get(_request, parent, {}), ["ttl_ms"])) > 0
} else := patch.add(concat("/", ["", parent]), _unset[parent])

_request := {"limits": input.request.limits, "container": input.request.container}
