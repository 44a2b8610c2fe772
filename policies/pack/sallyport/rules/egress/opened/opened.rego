# METADATA
# title: No unread tunnel to a host with a secret or a request rule
# description: >-
#   The gateway reads each request to a host that a secret is for, or that has request rules. A tunnel that it would
#   relay unread is denied: one to a host in `egress.opaque`, or from a container that started before the
#   secret or the rule was added.
# custom:
#   example: >-
#     A TLS connection from a sandbox that is older than the host's request rule
#   settings: egress
package sallyport.rules.egress.opened

import data.sallyport.lib

deny contains {
	"field": "/egress",
	"message": "each request to this host must be checked, and the gateway cannot read this tunnel",
	"hint": "create a new sandbox; if that does not help, ask the operator to take the host out of egress.opaque",
} if {
	input.action == "connect"
	_must_be_read
	not _read
}

_must_be_read if input.host_secrets

_must_be_read if count(lib.connection_rules) > 0

_read if input.http

_read if input.connection.opened == true

# A host that the request did not name has no address, and is never dialled.
_read if input.connection.address == ""
