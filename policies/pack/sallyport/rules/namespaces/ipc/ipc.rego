# METADATA
# title: No shared memory
# description: >-
#   The IPC mode is `none`, so there is no `/dev/shm` to write to beside the sized folders.
# custom:
#   example: >-
#     `"container": {"namespaces": {"ipc": "private"}}`
package sallyport.rules.namespaces.ipc

import data.sallyport.lib

deny contains lib.setting(
	"namespaces/ipc", "none",
	"the container must have no shared memory",
	"leave the IPC mode to the profile",
) if {
	# Every other mode but "none" is denied by namespaces.host.
	input.spec.container.namespaces.ipc == "private"
}
