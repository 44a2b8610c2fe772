# METADATA
# description: >-
#   What the built-in rules share. A fix is offered only for what the request
#   itself set, because nothing else is there to be patched.
package sallyport.lib

import data.sallyport.patch

nobody := "65534:65534"

# How many findings of one rule a verdict shows.
max_findings := 64

# Whether the container was admitted before. This avoids the sandbox's id, which would be part of the memo's keys.
in_sandbox if is_string(input.sandbox.profile)

# A finding about one member of "container", fixed by giving it the safe value.
setting(name, safe, message, hint) := {
	"field": field,
	"message": message,
	"hint": hint,
	"fix": [patch.change(field, safe) | object.get(input.request.container, split(name, "/"), null) != null],
} if {
	field := concat("/", ["/container", name])
}

# Whether path is folder or lies below it.
within(path, folder) if startswith(concat("", [path, "/"]), concat("", [trim_right(folder, "/"), "/"]))

overlap(path, other) if within(path, other)

overlap(path, other) if within(other, path)

# Whether path is absolute, is not the root, and has no empty, "." or ".." part.
clean(path) if {
	regex.match(`^(/[^/\x00]+)+$`, path)
	not regex.match(`/\.\.?(/|$)`, path)
}

# The spec lists the request's mounts first and then its caches.
_sent_mounts := count(object.get(input.request.container, "mounts", []))

_mount_field(index) := sprintf("/container/mounts/%d", [index]) if {
	index < _sent_mounts
} else := sprintf("/caches/%d", [index - _sent_mounts]) if {
	input.request.caches[index - _sent_mounts]
} else := ""

# A finding about one mount, fixed by leaving it out. It never names the source, which is a host path.
mount(index, message, hint) := {
	"field": field,
	"message": message,
	"hint": hint,
	"fix": [patch.remove(field) | field != ""],
} if {
	field := _mount_field(index)
}

# The spec lists the request's tmpfs first, then the profile's and the image's.
tmpfs_field(index) := sprintf("/container/tmpfs/%d", [index]) if {
	input.request.container.tmpfs[index]
} else := ""

# Each size is capped at a pebibyte, because sum wraps round at 64 bits in some versions of OPA.
total_size(entries) := sum([max([0, min([tmpfs.size_bytes, 1125899906842624])]) | some tmpfs in entries])

# Operations that leave the size of every tmpfs to the gateway, which always makes them fit.
unsize_tmpfs := [patch.remove(sprintf("/container/tmpfs/%d/size", [index])) |
	some index, tmpfs in input.request.container.tmpfs
	tmpfs.size_bytes != 0
]

unsize_shm := [patch.remove("/container/shm_size") | input.request.container.shm_bytes]

# A finding for each rule that checks a command's programs, when the command was too large to parse fully.
truncated_command := {
	"field": "/command",
	"message": "the command is too large or too deeply nested for this rule to check",
	"hint": "split it into smaller commands, and send long text as files",
}

unread_attestation := {
	"field": "/image",
	"message": "an attestation of the image is too large, missing, damaged or withheld, so this rule cannot check it",
	"hint": "use another image, or have this one attested again; \"sallyport image verify\" says more",
}
