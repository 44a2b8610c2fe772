# METADATA
# title: Only listed secrets
# description: >-
#   Each name in `secrets` is listed for the principal, and declared in the gateway's configuration; none is listed by
#   default. The list is checked again at each use. A sandbox that has lost a secret goes on working without it.
# custom:
#   example: >-
#     `"secrets": ["forge"]`
#   settings: secrets
package sallyport.rules.secrets.granted

import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": field,
	"message": sprintf("%q is not a secret that you may use", [name]),
	"hint": "leave it out, or ask the operator to declare it and list it for you",
	"fix": [patch.remove(field)],
} if {
	not lib.in_sandbox
	not input.resume.profile
	some index, name in input.spec.program.secrets
	not _available(name)
	field := sprintf("/secrets/%d", [index])
}

deny contains {
	"field": "/secrets",
	"message": sprintf("%q is not a secret that this program may use", [name]),
	"hint": "ask the operator to list it for you",
} if {
	some name in input.http.secrets
	not _usable(name)
}

_available(name) if {
	name in terms.own.secrets
	some secret in input.request.secrets
	secret.name == name
	secret.declared == true
}

_usable(name) if {
	name in terms.own.secrets
	name in input.spec.program.secrets
}
