package sallyport.terms

_labels contains concat("=", [key, value]) if some key, value in input.principal.labels

# A label's budget is shared, and so is not among the terms of any one holder. Request rules combine in their own way.
_labelled := [object.remove(data.config.labels[label], ["budget", "request_rules"]) | some label in _labels]

# The terms that the principal's labels set. Where several set one, the strictest wins.
_of_labels := _labelled[0] if {
	count(_labelled) == 1
} else := {term: _strictest(term, _values(_labelled, term)) |
	some label in _labelled
	some term, _ in label
}

_values(objects, key) := {one[key] | some one in objects}

_strictest(term, values) := min(values) if {
	count(values) == 1
} else := {key: min(_values(values, key)) | some ceilings in values; some key, _ in ceilings} if {
	term == "ceilings"
} else if {
	term == "strict"
} else := "full" if {
	term == "uploads"
} else := _strongest(values) if {
	term == "isolation"
} else := _smallest_profile(values) if {
	term == "profile"
} else := min(values - {0}) if {
	term == "disk_bytes"
} else := _granted_by_all(term, values) if {
	is_array(min(values))
} else := min(values)

_smallest_profile(names) := min({[profile.memory_bytes, profile.millicores, profile.timeout_ms, name] |
	some name in names
	profile := data.config.profiles[name]
})[3]

_granted_by_all(term, lists) := sort({entry |
	some list in lists
	some entry in list
	every other in lists {
		_grants(term, other, entry)
	}
})

# Whether a list grants all that the entry does.
_grants(_, list, entry) if entry in list

_grants("profiles", list, entry) if {
	"*" in list
	not entry in _named_only
}

_grants("egress", list, entry) if {
	some pattern in list
	startswith(pattern, "*.")
	endswith(entry, trim_prefix(pattern, "*"))
}

_grants("private_addresses", list, entry) if {
	some range in list
	net.cidr_contains(range, entry)
}
