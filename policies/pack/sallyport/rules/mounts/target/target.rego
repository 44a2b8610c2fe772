# METADATA
# title: Nothing is mounted over the system
# description: >-
#   The target of a mount, a tmpfs or an image's volume is a clean absolute path that is used
#   once. It is not the root, and not in `/proc`, `/sys`, `/dev` or the guest's folder. Only a
#   tmpfs, or a volume on a disk, may be at `/workspace` or `/tmp`.
# custom:
#   example: >-
#     `"container": {"tmpfs": [{"target": "/proc"}]}`
package sallyport.rules.mounts.target

import data.sallyport.lib
import data.sallyport.patch

deny contains lib.mount(index, "nothing may be mounted at this target", _hint) if {
	some index, mount in input.spec.container.mounts
	lib.has_source(mount)
	not _mountable(index, mount)
}

deny contains lib.mount(index, "nothing may be mounted at this target", _hint) if {
	lib.on_disk
	some index, mount in input.spec.container.mounts
	lib.anonymous(mount)
	not _first_and_free(index, mount, input.spec.container.mounts)
}

deny contains {
	"field": field,
	"message": "a tmpfs, or a volume of the image, is at a target where nothing may be mounted",
	"hint": _hint,
	"fix": [patch.remove(field) | field != ""],
} if {
	some index, tmpfs in input.spec.container.tmpfs
	not _first_and_free(index, tmpfs, input.spec.container.tmpfs)
	field := lib.tmpfs_field(index)
}

_hint := "choose an absolute path of its own, such as /data"

_mountable(index, mount) if {
	not mount.target in {"/workspace", "/tmp"}
	_first_and_free(index, mount, input.spec.container.mounts)
	every tmpfs in input.spec.container.tmpfs {
		tmpfs.target != mount.target
	}
}

_first_and_free(index, entry, entries) if {
	lib.clean(entry.target)
	not regex.match(`^/(proc|sys|dev|\.sallyport)(/|$)`, entry.target)
	every earlier in array.slice(entries, 0, index) {
		earlier.target != entry.target
	}
}
