# METADATA
# title: CPU time within the ceiling
# description: >-
#   CPU time is set, and at most the principal's ceiling. A main or background process that sets
#   none is bounded by the sandbox's lifetime instead.
# custom:
#   example: >-
#     `"limits": {"cpu_time": "2h"}`
#   settings: ceilings.cpu_time
package sallyport.rules.limits.cpu_time

import data.sallyport.lib

deny contains lib.limit("cpu_time_ms") if {
	not lib.in_range("cpu_time_ms")
	not lib.bound_by_ttl("cpu_time_ms")
}
