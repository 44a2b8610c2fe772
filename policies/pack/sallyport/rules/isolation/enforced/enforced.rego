# METADATA
# title: No silent weakening
# description: >-
#   Whatever the back end cannot enforce is named in `spec.container.unenforced`, and
#   is denied unless `accept_unenforced` in a data file lists that name. Docker enforces everything.
# custom:
#   example: >-
#     Any run on Kubernetes, until `pids` and the others are accepted
package sallyport.rules.isolation.enforced

deny contains {
	"message": sprintf("this gateway's back end cannot enforce: %s", [concat(", ", _refused)]),
	"hint": "the operator can accept each by name, under accept_unenforced in a policy data file",
} if {
	count(_refused) > 0
}

_refused contains name if {
	some name in input.spec.container.unenforced
	not _accepted(name)
}

_accepted(name) if name in data.config.accept_unenforced
