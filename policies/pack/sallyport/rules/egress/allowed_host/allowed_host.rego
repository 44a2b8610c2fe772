# METADATA
# title: Only listed hosts
# description: >-
#   Each `host:port` in `egress` is listed for the principal; none is by default.
#   `*.example.org` matches names below `example.org`, and neither that name itself nor
#   `badexample.org`.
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
	field := sprintf("/egress/%d", [index])
}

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
