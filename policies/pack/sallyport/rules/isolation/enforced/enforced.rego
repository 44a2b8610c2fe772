# METADATA
# title: No silent weakening
# description: >-
#   Whatever the back end cannot enforce is named in `spec.container.unenforced`, and
#   is denied unless `accept_unenforced` in a data file lists that name. `disk` means that nothing holds a
#   writable root to its size, `user_namespace` that root in the container is the host's root, and
#   `hardware_virtualization` that its virtual machine is emulated.
#   A container that the back end would refuse to start is denied too, with the reasons in `spec.container.refused`.
#   Those are shown only if no other rule denies, as when a mode or an exception has waived one.
# custom:
#   example: >-
#     Any run on Kubernetes, until `pids` and the others are accepted
#   settings: accept_unenforced
package sallyport.rules.isolation.enforced

deny contains {
	"message": concat("; ", array.flatten([
		sprintf("this gateway's back end cannot enforce: %s", [concat(", ", _unaccepted)]),
		[_meanings[name] | some name in _unaccepted],
	])),
	"hint": sprintf("the operator can accept that with this line in a policy data file: accept_unenforced: [%s]", [_all]),
} if {
	count(_unaccepted) > 0
}

# METADATA
# description: The findings that the decision adds if no rule denies.
refusals contains {
	"field": "/container",
	"message": sprintf("this gateway's back end cannot start this container: %s", [reason]),
	"hint": "leave that setting to the profile",
} if {
	some reason in input.spec.container.refused
}

# A list in data replaces the earlier one, so the line repeats what is accepted already.
_all := concat(", ", _unaccepted | {name | some name in data.config.accept_unenforced})

_meanings := {
	"disk": "disk means that nothing holds the container's writes to its disk's size, so it could fill the host's disk",
	"hardware_virtualization": "hardware_virtualization means that the virtual machine is emulated, which is no boundary",
	"user_namespace": "user_namespace means that root in the container would be the host's root, with fewer capabilities",
}

_unaccepted contains name if {
	some name in input.spec.container.unenforced
	not _accepted(name)
}

_accepted(name) if name in data.config.accept_unenforced
