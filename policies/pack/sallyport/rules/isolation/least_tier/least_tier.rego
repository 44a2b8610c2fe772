# METADATA
# title: At least the required tier
# description: >-
#   The tier is no weaker than the minimum, in the order `container`, `gvisor`, `microvm`.
#   That is the gateway's default tier, unless data sets `isolation` for the principal or the
#   profile; where it sets both, the stronger applies. A request that names no tier gets the
#   stronger of the minimum and the gateway's default.
# custom:
#   example: >-
#     `"container": {"isolation": "container"}`, on a gateway whose default is gVisor
#   settings: isolation
package sallyport.rules.isolation.least_tier

import data.sallyport.patch
import data.sallyport.terms

deny contains {
	"field": "/container/isolation",
	"message": sprintf("the isolation must be %s or stronger", [least]),
	"hint": "leave the isolation out; only the operator can allow a weaker tier",
	"fix": [patch.remove("/container/isolation") | input.request.container.isolation],
} if {
	least := terms.least_isolation(input.profile)

	# A tier with no rank is one that the engine lacks, and counts as the weakest.
	object.get(terms.rank, input.spec.container.isolation, 0) < terms.rank[least]
}
