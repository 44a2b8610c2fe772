# METADATA
# title: Sallyport
# description: The entry points, and how findings become a verdict.
package sallyport

import data.sallyport.exceptions
import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.rules.isolation.enforced
import data.sallyport.terms

# METADATA
# description: The second step, which gives the verdict on input.spec.
# entrypoint: true
decision := object.union(_verdict, _about_profile)

default _about_profile := {"profile": ""}

_about_profile := {"profile": input.profile, "profile_reason": _choice.reason} if {
	_choice.reason
} else := {"profile": input.profile}

_verdict := {"allow": true, "violations": [], "warnings": [], "exceptions": [], "fix": []} if {
	count(_findings) == 0
	not input.spec.container.refused
} else := object.union(_about_asks, {
	"allow": count(_denials | _unapproved) == 0,
	"violations": _reported(_denials),
	"warnings": _reported({finding | some finding in _unwaived; _mode(finding.rule) == "warn"}),
	"exceptions": sort({exception | some finding in _active; some exception in _exceptions_for(finding.rule)}),
	"fix": patch.merged({op | some finding in _denials; some op in finding.fix}),
})

default _about_asks := {}

# Nobody is asked about a request that is denied anyway.
_about_asks := {"asks": _reported(_unapproved)} if {
	count(_denials) == 0
	count(_unapproved) > 0
}

# METADATA
# description: The rules that no mode and no exception relaxes.
never_relaxed := {
	"image.verified",
	"isolation.enforced",
	"mounts.engine_socket",
	"mounts.state_folder",
	"namespaces.host",
	"policy.input",
	"privileges.privileged",
}

_findings := _deny_findings | _ask_findings

_deny_findings := ((_builtin | _optional) | _metered) | _site

_builtin contains _with_defaults(family, name, finding) if {
	some family, name, finding
	data.sallyport.rules[family][name].deny[finding]
}

_builtin contains _with_defaults("policy", "input", {"message": "the policy input is incomplete"}) if not _well_formed

_optional contains _with_defaults(family, name, finding) if {
	some id, mode in data.config.modes
	mode != "off"
	[family, name] := split(id, ".")
	some finding in data.sallyport.optional[family][name].deny
}

# These are apart from _builtin, which is cached as a whole, because what is spent changes with every request.
_metered contains _with_defaults(family, name, finding) if {
	count(terms.budgets) > 0
	some family, name, finding
	data.sallyport.metered[family][name].deny[finding]
}

# METADATA
# description: What the gateway asks about work in progress, which it stops if a budget denies it.
# entrypoint: true
over_budget := _reported({finding |
	some finding in _metered
	_mode(finding.rule) == "enforce"
	count(_exceptions_for(finding.rule)) == 0
})

_site contains _with_defaults("site", name, finding) if {
	some name, finding
	data.sallyport.site[name].deny[finding]
}

# A site's rule would silently miss what an incomplete part of the input lacks, so it denies instead.
_site contains _with_defaults("site", name, finding) if {
	some name, parts in data.config.site_reads
	some part in parts
	finding := _incomplete[part]
}

_site contains _with_defaults("site", name, finding) if {
	some name, parts in data.config.site_reads
	"content" in parts
	some finding in lib.unchecked_content(parts)
}

# No approval lifts an error.
_site contains finding if {
	some finding in _ask_findings
	finding.rule == "policy.error"
}

_ask_findings contains _with_defaults("site", name, worded) if {
	some name, finding
	data.sallyport.site[name].ask[finding]
	worded := object.union({"message": "a site rule asks for a person's approval"}, _as_object(finding))
}

_incomplete["command"] := lib.truncated_command if input.command.truncated

_incomplete["attestations"] := lib.unread_attestation if input.image.unread_attestations > 0

_incomplete["predicates"] := lib.unread_attestation if {
	some attestation in input.image.attestations
	attestation.unread
}

# A rule that walks a list finds nothing in a missing one, so their presence is checked here.
_well_formed if {
	input.version == 1
	input.action in {
		"run", "create", "start", "exec", "put", "get",
		"connect", "forward", "snapshot", "renew", "pull", "warm",
	}
	is_string(input.principal.name)
	is_array(input.spec.container.mounts)
	is_array(input.spec.container.tmpfs)
	is_array(input.spec.program.egress)
}

# Whatever a rule puts in its deny set denies, be it an object, a bare message or anything else.
_with_defaults(family, name, finding) := _malformed(name, unknown) if {
	family == "site"
	unknown := object.keys(_as_object(finding)) - {"rule", "field", "message", "hint", "fix"}
	count(unknown) > 0
} else := object.union(
	{
		"rule": concat(".", [family, name]),
		"field": "",
		"message": "a site rule denies this request",
		"hint": "",
		"fix": [],
	},
	_as_object(finding),
)

# A member with a misspelt name may be the id that a mode or an exception goes by, so none of them applies.
_malformed(name, unknown) := {
	"rule": "policy.error",
	"field": "",
	"message": sprintf("a finding of site.%s has the unknown members %v, so the request is denied", [name, sort(unknown)]),
	"hint": "tell the operator; the members of a finding are rule, field, message (or msg), hint and fix",
	"fix": [],
}

_as_object(finding) := {"message": sprintf("%v", [finding])} if {
	not is_object(finding)
} else := object.union(object.remove(finding, ["msg"]), {"message": finding.msg}) if {
	object.keys(finding) & {"message", "msg"} == {"msg"}
} else := finding

_mode(rule) := data.config.modes[rule] if {
	not rule in never_relaxed
	data.config.modes[rule] in {"warn", "off"}
} else := "enforce"

_exceptions_for(rule) := {exception |
	some exception in exceptions.in_force
	not exception.rule in never_relaxed
	exception.rule == rule
}

_active contains finding if {
	some finding in _findings
	_mode(finding.rule) != "off"
}

_unwaived contains finding if {
	some finding in _active
	count(_exceptions_for(finding.rule)) == 0
}

_enforced contains finding if {
	some finding in _unwaived
	_mode(finding.rule) == "enforce"
}

# What the back end refuses, a rule usually denies too, and with a fix. So its reasons are given only when no rule does.
_denials := denials if {
	denials := _enforced & _deny_findings
	count(denials) > 0
} else := {_with_defaults("isolation", "enforced", finding) | some finding in enforced.refusals}

# An approval answers only the rules that its approver was shown.
_unapproved contains finding if {
	some finding in (_enforced & _ask_findings)
	not _approved(finding.rule)
}

_approved(rule) if rule in input.approval.rules

_reported(findings) := [{"rule": row[0], "field": _short(row[1]), "message": _short(row[2]), "hint": _short(row[3])} |
	rows := sort({[finding.rule, finding.field, finding.message, finding.hint] | some finding in findings})
	some index, row in rows
	not _over_max_findings(rows, index)
]

_over_max_findings(rows, index) if {
	index >= lib.max_findings
	rows[index - lib.max_findings][0] == rows[index][0]
}

_short(text) := concat("", [substring(text, 0, 4093), "..."]) if {
	is_string(text)
	count(text) > 4096
} else := text
