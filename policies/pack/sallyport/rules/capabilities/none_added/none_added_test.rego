package sallyport.rules.capabilities.none_added_test

import data.sallyport.fixture
import data.sallyport.rules.capabilities.none_added as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies if {
	found := rule.deny with input as fixture.asking({"cap_add": ["ALL"]})
	fixture.brief(found) == {["/container/cap_add", [["replace", "/container/cap_add", []]]]}
}

test_denies_a_missing_field if {
	found := rule.deny with input as fixture.without("spec/container/cap_add")
	fixture.brief(found) == {["/container/cap_add", []]}
}

test_allows_roots_seven if {
	given := fixture.workspace({})
	found := rule.deny with input as given
	found == set()
}

test_denies_an_eighth[name] if {
	some name in ["SYS_ADMIN", "NET_RAW", "ALL"]
	given := fixture.workspace_asking({"cap_add": ["CHOWN", name]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/cap_add", [["replace", "/container/cap_add", ["CHOWN"]]]]}
}

test_denies_the_seven_to_the_hosts_root if {
	given := fixture.workspace({"spec": {"container": {"namespaces": {"user": "host"}}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/cap_add", []]}
}

test_denies_the_seven_in_another_profile if {
	given := fixture.workspace({"profile": "build"})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/cap_add", []]}
}
