package sallyport.terms_test

import data.sallyport.fixture
import data.sallyport.terms

_only(host, method) := {"host": host, "allow": [{"methods": [method]}]}

test_request_rules_are_replaced_only_for_the_same_host if {
	found := terms.request_rules with input as fixture.changed({"principal": {"labels": {"team": "a"}}})
		with data.config.defaults.request_rules as [_only("a:1", "GET"), _only("b:1", "GET"), _only("c:1", "GET")]
		with data.config.labels as {"team=a": {"request_rules": [_only("b:1", "PUT"), _only("c:1", "PUT")]}}
		with data.config.principals as {"coder": {"request_rules": [_only("c:1", "POST")]}}

	{rules | some rules in found} == {_only("a:1", "GET"), _only("b:1", "PUT"), _only("c:1", "POST")}
}
