# shellcheck shell=bash
# Shared by the scripts in this folder.

say() { printf '==> %s\n' "$*" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

can_apt() { [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; }

# apt_suite prints the name of this machine's release, and apt_archive the address from which apt fetches it.
apt_suite() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# shellcheck disable=SC2016 # apt fills in the format itself.
apt_archive() { apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $(apt_suite)" | sed -n 1p; }

# apt_need PROGRAM:PACKAGE... installs the package of each program that is missing.
apt_need() {
	local pair missing=()
	for pair in "$@"; do
		command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
	done
	[ ${#missing[@]} -gt 0 ] || return 0
	can_apt || die "install these packages and try again: ${missing[*]}"
	say "Installing ${missing[*]}."
	apt_install "${missing[@]}"
}

# apt_install ARGUMENT... installs packages without starting their services. Concurrent calls take turns.
apt_install() {
	local guard=/usr/sbin/policy-rc.d made='' status=0 turn
	exec {turn}</var/lib/apt
	flock "$turn"
	if [ ! -e "$guard" ]; then
		printf '#!/bin/sh\nexit 101\n' >"$guard" && chmod +x "$guard" && made=1
	fi
	{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"; } >/dev/null || status=$?
	[ -z "$made" ] || rm -f "$guard"
	exec {turn}<&-
	return "$status"
}

# conda_need FOLDER PACKAGE... installs packages from conda-forge into FOLDER, unless an earlier call for the same ones completed there.
conda_need() {
	[ "$(cat "$1/.complete" 2>/dev/null)" != "${*:2}" ] || return 0
	command -v micromamba >/dev/null || die "install micromamba, which fetches ${*:2} from conda-forge, and try again"
	say "Installing ${*:2}."
	rm -rf "${1:?}"
	micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}" >/dev/null
	echo "${*:2}" >"$1/.complete"
}

hierarchies() { findmnt -n -l -t cgroup,cgroup2 -o TARGET; }

# remove_cgroups NAME removes a top-level cgroup and those below it from every hierarchy, once their processes have ended.
remove_cgroups() {
	local top
	for top in $(hierarchies); do
		for _ in $(seq 200); do
			[ -d "$top/$1" ] || break
			find "$top/$1" -depth -type d -delete 2>/dev/null || sleep 0.1
		done
	done
}

readonly cache=/var/cache/sallyport-dev

# root_tar NAME [PACKAGES [OPTION...]] prints the path of a tar of a root file system with Python, made from the distribution's own packages.
# The options are mmdebstrap's.
root_tar() {
	local suite tar
	suite=$(apt_suite)
	tar=$cache/$1-$suite.tar
	if [ ! -s "$tar" ]; then
		apt_need mmdebstrap:mmdebstrap || return
		say "Building the $1 image from $suite packages (once; kept in $cache)."
		mkdir -p "$cache"
		mmdebstrap --quiet --format=tar --variant=essential --include="python3,ca-certificates${2:+,$2}" "${@:3}" "$suite" "$tar.$$" >&2 || return
		mv "$tar.$$" "$tar"
	fi
	echo "$tar"
}

engine_answers() { command -v docker >/dev/null && docker version >/dev/null 2>&1; }
