# METADATA
# title: No credential of the program's own
# description: >-
#   A request to a host that a secret is for carries no credential but a placeholder, so that a program cannot send
#   data to an account of its own there. This holds for every container, with or without the secret, unless each secret
#   for the host has `own_credentials: true`.
# custom:
#   example: >-
#     `curl -H "Authorization: Bearer another-key" https://git.example.org/`
package sallyport.rules.secrets.own_credential

deny contains {
	"field": "/secrets",
	"message": sprintf("the request has a credential of the program's own, in %s", [_headers]),
	"hint": "name the host's secret in secrets, and send the value of its variable as the key",
} if {
	input.http
	not _none
	some secret in input.host_secrets
	not _allows(secret)
}

default _headers := "a header"

_headers := concat(", ", input.http.own_credentials)

_none if input.http.own_credentials == []

_allows(secret) if secret.own_credentials == true
