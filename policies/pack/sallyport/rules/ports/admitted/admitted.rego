# METADATA
# title: Only ports that the request named
# description: >-
#   A connection into a sandbox goes only to a port that its request named in `ports`, and only while the
#   principal has the grant.
# custom:
#   example: >-
#     Forwarding port 22 of a sandbox that has `"ports": [8000]`
#   settings: ports
package sallyport.rules.ports.admitted

import data.sallyport.terms

deny contains {
	"field": "/ports",
	"message": "the sandbox's request did not name this port",
	"hint": "create a sandbox that names it in ports",
} if {
	input.action == "forward"
	not _named
}

deny contains {
	"field": "/ports",
	"message": "you may not connect to a sandbox's ports",
	"hint": "ask the operator for the setting ports or the label workspace=true",
} if {
	input.action == "forward"
	not _granted
}

_named if input.forward.port in input.spec.program.ports

_granted if terms.own.ports == true
