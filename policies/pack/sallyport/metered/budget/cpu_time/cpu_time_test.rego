package sallyport.metered.budget.cpu_time_test

import data.sallyport.fixture
import data.sallyport.metered.budget.cpu_time as rule

_budget := {"cpu_time_ms": 10}

test_allows_while_some_is_left if {
	found := rule.deny with input as fixture.spending("run", {"cpu_time_ms": 9})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_when_none_is_left[action] if {
	some action in ["run", "start", "exec"]
	found := rule.deny with input as fixture.spending(action, {"cpu_time_ms": 10})
		with data.config.defaults.budget as _budget
	start := "your budget is used up, with 10 of 10 ms of CPU time spent"
	fixture.messages(found) == {concat("; ", [start, "there is room again at 2027-01-16T00:00:00Z"])}
}

test_leaves_the_rest_alone[action] if {
	some action in ["create", "put", "get", "forward", "snapshot", "pull", "warm", "connect"]
	found := rule.deny with input as fixture.spending(action, {"cpu_time_ms": 10})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_unknown_spending if {
	found := rule.deny with input as fixture.changed({"action": "run"})
		with data.config.defaults.budget as _budget
	fixture.messages(found) == {"what was spent of your budget is unknown, so this rule cannot check it"}
}
