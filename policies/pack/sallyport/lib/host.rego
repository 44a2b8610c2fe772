package sallyport.lib

# The user namespace that the back end gives. An input recorded before that field existed replays as it was decided.
default user_namespace := "private"

user_namespace := input.host.user_namespace

# Where engines keep their sockets and their data. /proc leads to every process's root.
_engine_folders := {
	"/proc",
	"/run/buildkit",
	"/run/containerd",
	"/run/crio",
	"/run/docker",
	"/run/docker.sock",
	"/run/k3s",
	"/run/podman",
	"/run/sallyport",
	"/run/user",
	"/var/lib/containerd",
	"/var/lib/containers",
	"/var/lib/docker",
	"/var/lib/sallyport-launcher",
	"/var/run",
}

# Whether a mount takes anything from the host. An undeclared cache does not, and nor does a named volume.
has_source(mounted) if not _sourceless(mounted)

_sourceless(mounted) if {
	mounted.source == ""
	mounted.cache
}

_sourceless(mounted) if {
	mounted.type != "bind"
	not contains(mounted.source, "/")
}

clear_of_engine(mounted) if {
	clean(mounted.source)
	not regex.match(`(?i)(docker|containerd|podman|crio|buildkit)[^/]*\.sock(\.ttrpc)?$`, mounted.source)
	not regex.match(`/\.(docker|colima|lima|orbstack|rd)(/|$)`, mounted.source)
	every path in _engine_folders | {socket | some socket in input.host.sockets} {
		not overlap(mounted.source, path)
	}
}

clear_of_state(mounted) if {
	startswith(input.host.state_dir, "/")
	is_string(mounted.source)
	not overlap(mounted.source, input.host.state_dir)
	not _has_secret(mounted.source)
}

_has_secret(source) if {
	some file in input.host.secret_files
	overlap(source, file)
}
