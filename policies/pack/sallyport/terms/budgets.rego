package sallyport.terms

# METADATA
# description: The budgets that must all have room. The principal's own comes first, and then those of its labels.
budgets := array.concat(
	[object.union(_daily, own.budget) | count(own.budget) > 0],
	[object.union_n([_daily, budget, {"label": label}]) |
		some label in sort(_labels)
		budget := data.config.labels[label].budget
		count(budget) > 0
	],
)

_daily := {"per_ms": 86400000}
