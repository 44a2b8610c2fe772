# METADATA
# title: Mounts are read-only
# description: >-
#   Nothing that a program writes reaches the host.
# custom:
#   example: >-
#     `"container": {"mounts": [{"type": "bind", "source": "/srv/in", "target": "/in", "read_only":
#     false}]}`
package sallyport.rules.mounts.read_only

import data.sallyport.lib

deny contains object.union(finding, {"fix": lib.make_read_only(finding.field)}) if {
	some index, mount in input.spec.container.mounts
	lib.has_source(mount)
	not _read_only(mount)

	finding := lib.mount(index, "a mount must be read-only", "make it read-only, and write to /workspace")
}

_read_only(mount) if mount.read_only == true
