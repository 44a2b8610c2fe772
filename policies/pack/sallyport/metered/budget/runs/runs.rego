# METADATA
# title: Runs within the budget
# description: >-
#   Each [budget](budgets.md) that applies has a run left. Every program that is started is one:
#   a run, an exec, a cell, or the start of a Docker container.
# custom:
#   example: >-
#     The 101st run of the day under `budget: {runs: 100}`
#   settings: budget.runs
package sallyport.metered.budget.runs

import data.sallyport.lib

deny contains finding if {
	input.action in {"run", "start", "exec"}
	some finding in lib.over_budget("runs", "runs")
}
