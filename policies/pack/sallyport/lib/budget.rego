package sallyport.lib

import data.sallyport.terms

# A finding for each budget that limits a quantity, and is not known to have any of it left.
over_budget(quantity, unit) := {_budget_finding(budget, quantity, unit) |
	some budget in terms.budgets
	budget[quantity]
	not _has_room(budget, quantity)
}

_has_room(budget, quantity) if _spent(budget)[quantity] < budget[quantity]

# What was counted over a period of another length says nothing about this budget.
_spent(budget) := [spent |
	some spent in input.usage.budgets
	spent.per_ms == budget.per_ms
	object.get(spent, "label", "") == object.get(budget, "label", "")
][0]

_budget_finding(budget, quantity, unit) := {
	"message": sprintf("%s allows 0 %s, in any period", [_budget_name(budget), unit]),
	"hint": "ask the operator for a larger budget",
} if {
	budget[quantity] == 0
} else := {
	"message": sprintf(
		"%s is used up, with %d of %d %s spent; there is room again at %s",
		[_budget_name(budget), spent[quantity], budget[quantity], unit, spent.resets],
	),
	"hint": "wait until then, or ask the operator for a larger budget",
} if {
	spent := _spent(budget)
} else := {
	"message": sprintf("what was spent of %s is unknown, so this rule cannot check it", [_budget_name(budget)]),
	"hint": "spending is counted only under a budget with the same period, in force or in the shadow policy",
}

_budget_name(budget) := sprintf("the budget of %s", [budget.label]) if {
	budget.label
} else := "your budget"
