# METADATA
# title: Only bind mounts
# description: >-
#   Volumes outlive a container and can be host mounts in disguise, so the only type of mount is
#   `bind`. A container with a disk may also have writable volumes with no name, which are folders on that disk.
# custom:
#   example: >-
#     `"container": {"mounts": [{"type": "volume", "source": "data", "target": "/in", "read_only":
#     true}]}`
package sallyport.rules.mounts.type

import data.sallyport.lib

deny contains lib.mount(index, _message, _hint) if {
	some index, mount in input.spec.container.mounts
	not mount.cache
	not _supported(mount)
}

default _message := "only bind mounts are supported"

_message := "only bind mounts and writable volumes with no name are supported" if lib.on_disk

_hint := "leave the mount out; every folder is writable already" if {
	lib.on_disk
} else := lib.or_workspace("leave the mount out; for a writable folder, ask for a tmpfs", "a volume with no name")

_supported(mount) if mount.type == "bind"

_supported(mount) if {
	lib.anonymous(mount)
	lib.on_disk
}
