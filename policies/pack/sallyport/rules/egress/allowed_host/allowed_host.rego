# METADATA
# title: Only listed hosts
# description: >-
#   Each `host:port` in `egress` is listed for the principal; none is by default.
#   `*.example.org` matches names below `example.org`, and neither that name itself nor
#   `badexample.org`. The hosts that a secret adds to `egress` must be listed too.
# custom:
#   example: >-
#     `"egress": ["other.example:443"]`
#   settings: egress
package sallyport.rules.egress.allowed_host

import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": field,
	"message": sprintf("%q is not a host that you may reach", [destination]),
	"hint": "leave it out, or ask the operator to list it",
	"fix": [patch.remove(field) | input.action != "connect"],
} if {
	some index, destination in input.spec.program.egress
	not _listed(lower(destination))
	not destination in {added | some secret in input.request.secrets; some added in secret.egress}
	field := sprintf("/egress/%d", [index])
}

deny contains {
	"field": field,
	"message": sprintf("the secret %q is for %s, which you may not reach", [secret.name, _shown(secret, destination)]),
	"hint": "name in egress those of its hosts that you may reach, or ask the operator to list this one",
	"fix": [patch.remove(field)],
} if {
	some index, secret in input.request.secrets
	some destination in secret.egress
	not _listed(lower(destination))
	field := sprintf("/secrets/%d", [index])
}

# Only a principal that may use a secret learns its hosts.
_shown(secret, destination) := destination if {
	secret.name in terms.own.secrets
} else := "a host"

_listed(destination) if {
	not contains(destination, "*")
	destination in terms.own.egress
}

_listed(destination) if {
	regex.match(`^([a-z0-9_-]+\.)+[a-z][a-z0-9-]*:[0-9]+$`, destination)
	some pattern in terms.own.egress
	startswith(pattern, "*.")
	endswith(destination, trim_prefix(pattern, "*"))
}
