package sallyport.rules.secrets.granted_test

import data.sallyport.fixture
import data.sallyport.rules.secrets.granted as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_a_listed_secret[name] if {
	some name, given in {"named": fixture.naming({}), "used": fixture.requesting({"secrets": ["forge"]})}
	found := rule.deny with input as given with data.config.defaults.secrets as ["forge"]
	found == set()
}

test_denies_by_default if {
	found := rule.deny with input as fixture.naming({})
	fixture.brief(found) == {["/secrets/0", [["remove", "/secrets/0"]]]}
}

test_an_undeclared_secret_looks_like_an_unlisted_one if {
	unlisted := rule.deny with input as fixture.naming({})
	undeclared := rule.deny with input as fixture.naming({"declared": false})
		with data.config.defaults.secrets as ["forge"]

	undeclared == unlisted
}

test_denies_each_use_once_the_grant_is_gone if {
	found := rule.deny with input as fixture.requesting({"secrets": ["forge"]})
	fixture.brief(found) == {["/secrets", []]}
}

test_denies_a_secret_that_the_container_lacks if {
	found := rule.deny with input as fixture.requesting({"secrets": ["other"]})
		with data.config.defaults.secrets as ["forge", "other"]

	fixture.brief(found) == {["/secrets", []]}
}

test_a_sandbox_works_without_the_grant[name] if {
	some name, given in {
		"request": fixture.requesting({}),
		"resume": object.union(fixture.naming({}), {"resume": {"profile": "default"}}),
	}
	found := rule.deny with input as given
	found == set()
}
