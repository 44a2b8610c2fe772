# METADATA
# title: Wall time within the ceiling
# description: >-
#   Wall time is set, and at most the principal's ceiling. A main or background process that sets
#   none is bounded by the sandbox's lifetime instead.
# custom:
#   example: >-
#     `"limits": {"timeout": "2h"}`
#   settings: ceilings.timeout
package sallyport.rules.limits.timeout

import data.sallyport.lib

deny contains lib.limit("timeout_ms") if {
	not lib.in_range("timeout_ms")
	not lib.bound_by_ttl("timeout_ms")
}
