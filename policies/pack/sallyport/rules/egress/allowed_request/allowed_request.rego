# METADATA
# title: Only listed methods and paths
# description: >-
#   An HTTP request to a host that has [request rules](secrets.md#request-rules) matches one of them, for each pattern
#   that covers the host.
# custom:
#   example: >-
#     A `PUT` to a host that is listed with `methods: [GET, HEAD]`
#   settings: egress
package sallyport.rules.egress.allowed_request

import data.sallyport.lib

deny contains {
	"field": "/egress",
	"message": sprintf("no request rule for %s allows this method and path", [rules.host]),
	"hint": sprintf("it allows %s", [concat("; ", [_described(rule) | some rule in rules.allow])]),
} if {
	input.http
	some rules in lib.connection_rules
	not _allowed(rules)
}

_described(rule) := sprintf("%s on %s", [
	concat(", ", object.get(rule, "methods", ["any method"])),
	concat(", ", object.get(rule, "paths", ["any path"])),
])

_allowed(rules) if {
	some rule in rules.allow
	_method_matches(rule)
	_path_matches(rule)
}

_method_matches(rule) if not rule.methods

_method_matches(rule) if input.http.method in rule.methods

_path_matches(rule) if not rule.paths

_path_matches(rule) if {
	some pattern in rule.paths
	regex.match(_expression(pattern), input.http.path)

	# Some servers drop the parameters of a segment, and serve /data for /data;.whl.
	regex.match(_expression(_without_parameters(pattern)), _without_parameters(input.http.path))
}

_expression(pattern) := concat("", ["^", strings.replace_n({"/**": "(/.*)?", "*": "[^/]*"}, quoted), "$"]) if {
	quoted := regex.replace(pattern, `[\\.+?()|\[\]{}^$]`, `\$0`)
}

_without_parameters(path) := regex.replace(path, `;[^/]*`, "")
