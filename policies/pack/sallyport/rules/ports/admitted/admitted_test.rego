package sallyport.rules.ports.admitted_test

import data.sallyport.fixture
import data.sallyport.rules.ports.admitted as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

_forward(port) := fixture.workspace({
	"action": "forward",
	"forward": {"port": port},
	"spec": {"program": {"ports": [8000]}},
})

test_allows_a_named_port if {
	given := _forward(8000)
	found := rule.deny with input as given
	found == set()
}

test_denies_another if {
	given := _forward(22)
	found := rule.deny with input as given
	fixture.brief(found) == {["/ports", []]}
}

test_denies_a_missing_field[path] if {
	some path in ["forward", "spec/program/ports"]
	given := json.remove(_forward(8000), [path])
	found := rule.deny with input as given
	fixture.brief(found) == {["/ports", []]}
}

test_denies_once_the_grant_is_gone if {
	given := _forward(8000)
	found := rule.deny with input as given
		with data.config.principals as {"coder": {"ports": false}}

	fixture.brief(found) == {["/ports", []]}
}
