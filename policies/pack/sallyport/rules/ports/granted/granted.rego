# METADATA
# title: Ports need a grant
# description: >-
#   What crosses a forwarded port is counted and not stored, so only a principal with `ports` may name any.
#   The label `workspace=true` gives that.
# custom:
#   example: >-
#     `"ports": [8000]`
#   settings: ports
package sallyport.rules.ports.granted

import data.sallyport.lib
import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": "/ports",
	"message": "you may not name ports",
	"hint": "leave them out, or ask the operator for the setting ports or the label workspace=true",
	"fix": [patch.remove("/ports")],
} if {
	count(input.spec.program.ports) > 0

	# A sandbox that has lost the grant goes on working, and ports.admitted closes its ports.
	not lib.in_sandbox
	not _granted
}

_granted if terms.own.ports == true
