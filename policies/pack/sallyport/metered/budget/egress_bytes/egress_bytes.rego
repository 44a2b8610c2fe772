# METADATA
# title: Egress within the budget
# description: >-
#   Each [budget](budgets.md) that applies has bytes left, for a connection and for a new container that
#   names hosts in `egress`. Connections that are open when it is used up are closed.
# custom:
#   example: >-
#     A connection after 1 GiB of traffic under `budget: {egress_bytes: 1GiB}`
#   settings: budget.egress_bytes
package sallyport.metered.budget.egress_bytes

import data.sallyport.lib

deny contains finding if {
	input.action == "connect"
	some finding in _findings
}

# A sandbox may always be resumed, so that its files can be read.
deny contains object.union(finding, {"field": "/egress"}) if {
	input.action in {"run", "create"}
	not input.resume
	count(input.spec.program.egress) > 0
	some finding in _findings
}

_findings := lib.over_budget("egress_bytes", "bytes of egress")
