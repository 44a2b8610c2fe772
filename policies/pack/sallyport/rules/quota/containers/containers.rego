# METADATA
# title: Containers within the quota
# description: >-
#   A principal holds a bounded number of runs and sandboxes, 32 by default. Only starting
#   another counts; the warm pool does not.
# custom:
#   example: >-
#     A run while 32 are in progress
#   settings: containers
package sallyport.rules.quota.containers

import data.sallyport.terms

deny contains {
	"message": sprintf("you already hold as many containers as you may, which is %d", [terms.own.containers]),
	"hint": "wait for a run to end, or delete a sandbox",
} if {
	input.action in {"run", "create"}
	not _below_quota
}

_below_quota if input.usage.containers < terms.own.containers
