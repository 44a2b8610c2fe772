package sallyport.metered.budget.runs_test

import data.sallyport.fixture
import data.sallyport.metered.budget.runs as rule

_budget := {"runs": 10}

test_allows_while_some_is_left if {
	found := rule.deny with input as fixture.spending("run", {"runs": 9})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_when_none_is_left[action] if {
	some action in ["run", "start", "exec"]
	found := rule.deny with input as fixture.spending(action, {"runs": 10})
		with data.config.defaults.budget as _budget
	start := "your budget is used up, with 10 of 10 runs spent"
	fixture.messages(found) == {concat("; ", [start, "there is room again at 2027-01-16T00:00:00Z"])}
}

test_leaves_the_rest_alone[action] if {
	some action in ["create", "put", "get", "forward", "snapshot", "pull", "warm", "connect"]
	found := rule.deny with input as fixture.spending(action, {"runs": 10})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_unknown_spending if {
	found := rule.deny with input as fixture.changed({"action": "run"})
		with data.config.defaults.budget as _budget
	fixture.messages(found) == {"what was spent of your budget is unknown, so this rule cannot check it"}
}

test_denies_spending_over_another_period if {
	found := rule.deny with input as fixture.spending("run", {"per_ms": 3600000})
		with data.config.defaults.budget as _budget
	fixture.messages(found) == {"what was spent of your budget is unknown, so this rule cannot check it"}
}

test_promises_no_room_under_a_limit_of_0 if {
	found := rule.deny with input as fixture.spending("run", {}) with data.config.defaults.budget as {"runs": 0}
	fixture.messages(found) == {"your budget allows 0 runs, in any period"}
}

test_a_budget_of_its_own_does_not_free_it_from_its_teams if {
	request := fixture.changed({
		"principal": {"labels": {"team": "ml"}},
		"usage": {"budgets": [fixture.spent({}), fixture.spent({"label": "team=ml", "runs": 3})]},
	})
	found := rule.deny with input as request
		with data.config.defaults.budget as _budget
		with data.config.labels as {"team=ml": {"budget": {"runs": 3}}}
	start := "the budget of team=ml is used up, with 3 of 3 runs spent"
	fixture.messages(found) == {concat("; ", [start, "there is room again at 2027-01-16T00:00:00Z"])}
}
