# METADATA
# title: No access to the gateway's state
# description: >-
#   The state folder holds the keys, the policy and the log. Nothing in it, and no folder above
#   it, is mounted. The same holds for the file of a secret, wherever it is.
# custom:
#   example: >-
#     `"container": {"mounts": [{"type": "bind", "source": "/var/lib/sallyport/keys", "target": "/in",
#     "read_only": true}]}`
package sallyport.rules.mounts.state_folder

import data.sallyport.lib

deny contains lib.mount(
	index,
	"this mount could reach the gateway's own files",
	"leave the mount out, and send what the program needs as files",
) if {
	some index, mount in input.spec.container.mounts
	lib.has_source(mount)
	not lib.clear_of_state(mount)
}
