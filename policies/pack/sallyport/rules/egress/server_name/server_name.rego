# METADATA
# title: The TLS name is the host
# description: >-
#   If a TLS ClientHello has a server name (SNI), it is the host that was admitted, so that one
#   site cannot be reached through another's address.
# custom:
#   example: >-
#     A tunnel to `pkg.example.org` whose ClientHello names `other.example`
package sallyport.rules.egress.server_name

deny contains {
	"field": "/egress",
	"message": "the TLS server name differs from the host",
	"hint": "connect to the same host as the TLS server name (SNI)",
} if {
	input.action == "connect"
	not _same
}

_same if input.connection.server_name == ""

_same if lower(input.connection.server_name) == lower(input.connection.host)
