package sallyport.lib

import data.sallyport.patch

root := "0:0"

# What a package manager needs to own files and to change users.
root_capabilities := ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]

# These read the profile and not the principal's terms, so that the memo shares what calls them between principals.
has_root(profile) if data.config.profiles[profile].root == true

has_disk(profile) if data.config.profiles[profile].disk_bytes > 0

user_of(profile) := root if {
	has_root(profile)
} else := nobody

# The spec's spelling of a user.
numeric_root(user) := root if {
	user in {"root", "0", "root:root", "0:root", "root:0"}
} else := user

# Whether a user is a numeric uid:gid with neither part 0.
unprivileged(user) if {
	regex.match(`^[1-9][0-9]{0,9}:[1-9][0-9]{0,9}$`, user)
	every id in split(user, ":") {
		to_number(id) <= 2147483647
	}
}

root_allowed if {
	has_root(input.profile)
	_root_contained
}

_root_contained if input.spec.container.namespaces.user in {"private", "shared"}

_root_contained if input.spec.container.isolation in {"gvisor", "microvm"}

# isolation.enforced denies this unless data accepts it.
_root_contained if "user_namespace" in input.spec.container.unenforced

# Whether the container's root file system is on a disk that its profile gives.
on_disk if {
	input.spec.container.limits.disk_bytes > 0
	input.spec.container.read_only == false
	has_disk(input.profile)
}

anonymous(mounted) if [mounted.type, mounted.source, mounted.read_only] == ["volume", "", false]

# A hint, with the way to get what only a workspace has.
or_workspace(hint, what) := sprintf("%s; for %s, use the workspace profile, which the label workspace=true grants", [
	hint,
	what,
])

# Operations that make a mount read-only. A cache always is.
make_read_only(field) := [patch.add(concat("/", [field, "read_only"]), true) | startswith(field, "/container/")]
