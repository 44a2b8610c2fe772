# METADATA
# title: Memory within the ceiling
# description: >-
#   The memory limit is at least 6 MiB and at most the principal's ceiling.
# custom:
#   example: >-
#     `"limits": {"memory": "8GiB"}`
#   settings: ceilings.memory
package sallyport.rules.limits.memory

import data.sallyport.lib

deny contains object.union(finding, {"fix": array.flatten([finding.fix, _tmpfs_fix, _shm_fix])}) if {
	not lib.in_range("memory_bytes")
	finding := lib.limit("memory_bytes")
}

default _tmpfs_fix := []

# The sizes that the request gave its tmpfs may not fit in the memory that the fix asks for.
_tmpfs_fix := lib.unsize_tmpfs if {
	lib.total_size(input.request.container.tmpfs) * 2 > lib.allowed_value("memory_bytes")
}

default _shm_fix := []

_shm_fix := lib.unsize_shm if input.request.container.shm_bytes > lib.allowed_value("memory_bytes")
