package sallyport.metered.budget.egress_bytes_test

import data.sallyport.fixture
import data.sallyport.metered.budget.egress_bytes as rule

_budget := {"egress_bytes": 10}

test_allows_while_some_is_left if {
	found := rule.deny with input as fixture.spending("connect", {"egress_bytes": 9})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_when_none_is_left if {
	found := rule.deny with input as fixture.spending("connect", {"egress_bytes": 10})
		with data.config.defaults.budget as _budget
	start := "your budget is used up, with 10 of 10 bytes of egress spent"
	fixture.messages(found) == {concat("; ", [start, "there is room again at 2027-01-16T00:00:00Z"])}
}

test_leaves_the_rest_alone[action] if {
	some action in ["create", "put", "get", "forward", "snapshot", "pull", "warm", "run", "start", "exec"]
	found := rule.deny with input as fixture.spending(action, {"egress_bytes": 10})
		with data.config.defaults.budget as _budget
	found == set()
}

test_denies_unknown_spending if {
	found := rule.deny with input as fixture.changed({"action": "connect"})
		with data.config.defaults.budget as _budget
	fixture.messages(found) == {"what was spent of your budget is unknown, so this rule cannot check it"}
}

_naming_a_host(action) := object.union(
	fixture.spending(action, {"egress_bytes": 10}),
	{"spec": {"program": {"egress": ["pkg.example.org:443"]}}},
)

test_denies_a_new_container_that_names_a_host[action] if {
	some action in ["run", "create"]
	found := rule.deny with input as _naming_a_host(action)
		with data.config.defaults.budget as _budget
	fixture.brief(found) == {["/egress", []]}
}

test_allows_a_resume_and_an_exec[action] if {
	some action, more in {"create": {"resume": {"id": "s"}}, "exec": {}}
	found := rule.deny with input as object.union(_naming_a_host(action), more)
		with data.config.defaults.budget as _budget
	found == set()
}
