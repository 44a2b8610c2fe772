# METADATA
# title: Only the gateway's shared memory
# description: >-
#   The IPC mode is `none`, so the engine adds no `/dev/shm` of its own. The container has a private one
#   from the gateway, which is `noexec` and sized by `shm_size`.
# custom:
#   example: >-
#     `"container": {"namespaces": {"ipc": "private"}}`
package sallyport.rules.namespaces.ipc

import data.sallyport.lib

deny contains lib.setting(
	"namespaces/ipc", "none",
	"the IPC mode must be none",
	"leave the IPC mode to the profile; the container has a private /dev/shm anyway",
) if {
	# Every other mode but "none" is denied by namespaces.host.
	input.spec.container.namespaces.ipc == "private"
}
