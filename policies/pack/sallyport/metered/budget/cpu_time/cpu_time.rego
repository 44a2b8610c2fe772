# METADATA
# title: CPU time within the budget
# description: >-
#   Each [budget](budgets.md) that applies has CPU time left when a program starts. Programs that are
#   running when it is used up are stopped.
# custom:
#   example: >-
#     An exec after an hour of CPU time under `budget: {cpu_time: 1h}`
#   settings: budget.cpu_time
package sallyport.metered.budget.cpu_time

import data.sallyport.lib

deny contains finding if {
	input.action in {"run", "start", "exec"}
	some finding in lib.over_budget("cpu_time_ms", "ms of CPU time")
}
