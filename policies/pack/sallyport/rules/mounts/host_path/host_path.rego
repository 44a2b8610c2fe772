# METADATA
# title: Only listed host paths
# description: >-
#   The source, with its symbolic links resolved, is exactly a listed path, and is a file or a
#   folder. None is listed by default. The answer is the same whether or not the path
#   exists.
# custom:
#   example: >-
#     `"container": {"mounts": [{"type": "bind", "source": "/srv/other", "target": "/in", "read_only":
#     true}]}`
#   settings: mounts
package sallyport.rules.mounts.host_path

import data.sallyport.lib
import data.sallyport.terms

deny contains lib.mount(
	index,
	"this host path is not one that you may mount",
	"leave the mount out and send what the program needs as files, or ask the operator to list the path",
) if {
	some index, mount in input.spec.container.mounts
	not mount.cache

	# Other mounts are denied by mounts.type, or by a rule that is never relaxed.
	lib.has_source(mount)
	lib.clear_of_engine(mount)
	lib.clear_of_state(mount)

	not _listed(mount)
}

_listed(mount) if {
	mount.source in terms.own.mounts
	mount.kind in {"file", "folder"}
}
