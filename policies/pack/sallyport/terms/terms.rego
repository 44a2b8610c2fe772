# METADATA
# description: What this principal may have, from the defaults, its labels and its name.
package sallyport.terms

# METADATA
# description: The principal's terms. Its name wins over its labels, and they win over the defaults.
own := object.union_n([
	data.config.defaults,
	_of_labels,
	object.get(data.config.principals, input.principal.name, {}),
])

profiles contains name if {
	some name in object.keys(data.config.profiles)
	_grants("profiles", own.profiles, name)
}

profiles contains "workspace" if own.workspace == true

# The profiles that "*" leaves out.
_named_only contains "workspace"

_named_only contains name if {
	some name, profile in data.config.profiles
	profile.root == true
}

_door := object.get(data.config.doors, input.door, {})

# METADATA
# description: The profile of a request that names none.
# scope: document
default fallback := "default"

fallback := own.profile if {
	own.profile in profiles
} else := _door.profile if {
	_door.profile in profiles
} else := "default" if {
	"default" in profiles
} else := own.profiles[0] if {
	own.profiles[0] in profiles
}

# METADATA
# description: The profile of a sandbox whose request names none.
sandbox_fallback := "workspace" if {
	own.workspace == true
} else := fallback

# An unknown profile borrows the fallback's limits, so that only limits.profile denies it.
settings(name) := object.union_n([
	data.config.base,
	object.remove(_door, ["profile"]),
	object.get(data.config.profiles, name, object.remove(data.config.profiles[fallback], ["root", "disk_bytes"])),
])

# A profile's limits, lowered to the ceilings: a limit that the caller left unset never causes a denial.
limits(name) := {key: min([value, object.get(own.ceilings, key, value)]) |
	some key, value in settings(name)
	is_number(value)
}

switches(name) := object.filter(settings(name), ["tmpfs_exec", "root", "cut_output"])

# METADATA
# description: The strength of each isolation tier.
rank := {"container": 0, "gvisor": 1, "microvm": 2}

_strongest(tiers) := max({[rank[tier], tier] | some tier in tiers})[1]

_tiers_in_data(name) := {source.isolation | some source in [own, settings(name)]}

# The gateway's default tier is the minimum, unless data sets another for the principal or the profile.
least_isolation(name) := _strongest(tiers) if {
	tiers := _tiers_in_data(name)
	count(tiers) > 0
} else := input.host.isolation

default_isolation(name) := _strongest({least_isolation(name), input.host.isolation})

default _isolation_in_data := ""

_isolation_in_data := _strongest(_tiers_in_data(fallback))

# METADATA
# description: What the gateway tells a principal about itself.
# entrypoint: true
allowance := object.union(own, {
	"budgets": budgets,
	"request_rules": request_rules,
	"profile": fallback,
	"sandbox_profile": sandbox_fallback,
	"isolation": _isolation_in_data,
	"profiles": {name: object.union(limits(name), switches(name)) | some name in profiles},
})
