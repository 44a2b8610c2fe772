# METADATA
# title: Shared memory fits in memory
# description: >-
#   The size of `/dev/shm` is above 0 and at most the memory limit, against which its content counts.
#   A request that sets none gets a sixteenth of its memory, up to 64 MiB.
# custom:
#   example: >-
#     `"container": {"shm_size": "1GiB"}`
package sallyport.rules.filesystem.shm_size

import data.sallyport.lib

deny contains {
	"field": "/container/shm_size",
	"message": "the size of /dev/shm must be above 0, and at most the memory limit",
	"hint": "leave the size out, or ask for more memory",
	"fix": lib.unsize_shm,
} if {
	not _fits
}

# An input that was recorded before containers had a /dev/shm has no size, or 0.
default _size := 0

_size := input.spec.container.shm_bytes

_fits if {
	_size == 0
	not input.request.container.shm_bytes
}

_fits if {
	_size > 0

	# limits.memory refuses a smaller limit than the least, and saying so again would mislead.
	_size <= max([input.spec.container.limits.memory_bytes, lib.least_memory])
}
