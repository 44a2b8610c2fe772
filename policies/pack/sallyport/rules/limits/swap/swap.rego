# METADATA
# title: Swap within the ceiling
# description: >-
#   Swap is at most the principal's ceiling, which is 0 by default, and never unlimited.
# custom:
#   example: >-
#     `"limits": {"swap": "64MiB"}`
#   settings: ceilings.swap
package sallyport.rules.limits.swap

import data.sallyport.lib

deny contains lib.limit("swap_bytes") if not lib.in_range("swap_bytes")
