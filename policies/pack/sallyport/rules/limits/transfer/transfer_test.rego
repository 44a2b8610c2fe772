package sallyport.rules.limits.transfer_test

import data.sallyport.fixture
import data.sallyport.rules.limits.transfer as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_the_limit if {
	found := rule.deny with input as fixture.changed({"action": "put", "transfer": {"size_bytes": 1024}})
	found == set()
}

test_denies_more[action] if {
	some action in ["put", "get"]
	found := rule.deny with input as fixture.changed({"action": action, "transfer": {"size_bytes": 1025}})
	fixture.brief(found) == {["", []]}
}

test_denies_a_missing_limit if {
	given := object.union(fixture.without("spec/program/limits"), {"action": "put", "transfer": {"size_bytes": 1}})
	found := rule.deny with input as given
	fixture.brief(found) == {["", []]}
}

test_allows_an_operation_on_large_files[operation] if {
	some operation, action in {"list": "get", "changes": "get", "move": "put", "delete": "put"}
	transfer := {"operation": operation, "size_bytes": 0, "entries": [{"size_bytes": 1025}]}
	given := fixture.changed({"action": action, "transfer": transfer})
	found := rule.deny with input as given
	found == set()
}
