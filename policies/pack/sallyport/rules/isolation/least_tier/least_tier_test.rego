package sallyport.rules.isolation.least_tier_test

import data.sallyport.fixture
import data.sallyport.rules.isolation.least_tier as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies_for_a_principal if {
	found := rule.deny with input as fixture.asking({"isolation": "container"})
		with data.config.principals as {"coder": {"isolation": "gvisor"}}

	fixture.brief(found) == {["/container/isolation", [["remove", "/container/isolation"]]]}
}

test_denies_for_a_profile if {
	found := rule.deny with input as fixture.asking({"isolation": "gvisor"})
		with data.config.profiles.default.isolation as "microvm"

	fixture.brief(found) == {["/container/isolation", [["remove", "/container/isolation"]]]}
}

test_allows_a_stronger_one if {
	found := rule.deny with input as fixture.asking({"isolation": "microvm"})
		with data.config.defaults.isolation as "gvisor"

	found == set()
}

_below_the_default := object.union(fixture.asking({"isolation": "container"}), {"host": {"isolation": "gvisor"}})

test_denies_a_tier_below_the_gateways_default if {
	found := rule.deny with input as _below_the_default
	fixture.brief(found) == {["/container/isolation", [["remove", "/container/isolation"]]]}
}

test_allows_a_tier_that_data_lowers if {
	found := rule.deny with input as _below_the_default with data.config.defaults.isolation as "container"
	found == set()
}
