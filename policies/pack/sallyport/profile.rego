package sallyport

import data.sallyport.lib
import data.sallyport.terms

# METADATA
# description: >-
#   The first step: the defaults that the gateway fills into the request. It is
#   evaluated before input.spec and input.profile exist.
# entrypoint: true
profile := _defaults[_choice.name] if {
	_defaults[_choice.name]
} else := _defaults_of(_choice.name)

# Every profile, for this principal at this door. It does not depend on the request, so the memo caches it.
# regal ignore:prefer-set-or-object-rule
_defaults := {name: _defaults_of(name) | some name in object.keys(data.config.profiles)}

_defaults_of(name) := object.union(terms.switches(name), {
	"name": name,
	"limits": terms.limits(name),
	"container": {
		"isolation": terms.default_isolation(name),
		"hostname": "sandbox",
		"network": "none",
		"user": lib.user_of(name),
		"read_only": true,
		"privileged": false,
		"no_new_privileges": true,
		"seccomp": "default",
		"cap_drop": ["ALL"],
		"cap_add": [capability | lib.has_root(name); some capability in lib.root_capabilities],
		"namespaces": {
			"pid": "private",
			"ipc": "none",
			"uts": "private",
			"user": lib.user_namespace,
			"cgroup": "private",
		},
	},
})

_choice := {"name": input.sandbox.profile} if {
	lib.in_sandbox
} else := {"name": input.resume.profile} if {
	input.resume.profile
} else := {"name": input.request.profile} if {
	input.request.profile
} else := {"name": terms.sandbox_fallback} if {
	input.action == "create"
	terms.own.workspace == true
} else := {"name": "build", "reason": sprintf("%q is a build, and the request names no profile", [min(_builds)])} if {
	count(_builds) > 0
	"build" in terms.profiles
} else := {"name": terms.fallback}

_builds contains concat(" ", words) if {
	some call in input.command.calls
	some words in _builds_by_program[call.program]
	array.slice(call.args, 0, count(words) - 1) == array.slice(words, 1, count(words))
}

# One complete rule, so that it is evaluated once and not once for each key.
# regal ignore:prefer-set-or-object-rule
_builds_by_program := {first[0]: {words | some words in data.config.builds; words[0] == first[0]} |
	some first in data.config.builds
}
