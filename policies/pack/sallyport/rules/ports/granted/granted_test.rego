package sallyport.rules.ports.granted_test

import data.sallyport.fixture
import data.sallyport.rules.ports.granted as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_the_label if {
	given := fixture.workspace({"spec": {"program": {"ports": [8000]}}})
	found := rule.deny with input as given
	found == set()
}

test_denies_without_the_grant if {
	given := fixture.changed({"spec": {"program": {"ports": [8000]}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/ports", [["remove", "/ports"]]]}
}

test_leaves_a_sandbox_working if {
	given := fixture.changed({"action": "exec", "sandbox": {"profile": "default"}, "spec": {"program": {"ports": [8000]}}})
	found := rule.deny with input as given
	found == set()
}
