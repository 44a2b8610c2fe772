# METADATA
# title: A placeholder goes only where its secret does
# description: >-
#   A request has a secret's placeholder only in one of the secret's headers, over TLS, to one of its hosts.
#   Relaxing this rule never sends the value anywhere else.
# custom:
#   example: >-
#     `curl "https://git.example.org/?key=$FORGE_TOKEN"`
package sallyport.rules.secrets.placeholder

deny contains {
	"field": "/secrets",
	"message": sprintf("the placeholder of the secret %q is where that secret may not go", [name]),
	"hint": "send it only in the secret's own headers, over https, to the secret's own hosts",
} if {
	some name in _misplaced
}

_misplaced contains name if some name in input.http.misplaced

_misplaced contains name if {
	some name in input.http.secrets
	not _belongs(name)
}

_belongs(name) if {
	input.http.scheme == "https"
	some secret in input.host_secrets
	secret.name == name
}
