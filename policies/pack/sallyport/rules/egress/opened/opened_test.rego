package sallyport.rules.egress.opened_test

import data.sallyport.fixture
import data.sallyport.rules.egress.opened as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

_rules := [{"host": "*.example.org:443", "allow": [{}]}]

test_allows[name] if {
	some name, given in {
		"request": fixture.requesting({}),
		"plain request": object.union(fixture.requesting({"scheme": "http"}), {"connection": {"opened": false}}),
		"opened": fixture.connecting({"opened": true}),
		"never dialled": fixture.connecting({"address": ""}),
		"another port": fixture.connecting({"port": 22}),
		"another host": fixture.connecting({"host": "badexample.org"}),
	}
	found := rule.deny with input as given with data.config.defaults.request_rules as _rules
	found == set()
}

test_denies_a_host_with_a_rule if {
	found := rule.deny with input as fixture.connecting({}) with data.config.defaults.request_rules as _rules
	fixture.brief(found) == {["/egress", []]}
}

test_denies_a_host_with_a_secret if {
	found := rule.deny with input as object.union(fixture.connecting({}), {"host_secrets": [{"name": "forge"}]})
	fixture.brief(found) == {["/egress", []]}
}
