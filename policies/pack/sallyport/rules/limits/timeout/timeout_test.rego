package sallyport.rules.limits.timeout_test

import data.sallyport.fixture
import data.sallyport.rules.limits.timeout as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_the_ceiling if {
	found := rule.deny with input as fixture.limited("program", {"timeout_ms": 600000})
	found == set()
}

test_denies_more if {
	found := rule.deny with input as fixture.limited("program", {"timeout_ms": 600001})
	fixture.brief(found) == {["/limits/timeout", [["replace", "/limits/timeout", "600s"]]]}
}

test_denies_no_limit[value] if {
	some value in [0, -1]
	found := rule.deny with input as fixture.limited("program", {"timeout_ms": value})
	fixture.brief(found) == {["/limits/timeout", [["replace", "/limits/timeout", "8s"]]]}
}

test_denies_a_missing_field if {
	found := rule.deny with input as fixture.without("spec/program/limits/timeout_ms")
	fixture.brief(found) == {["/limits/timeout", []]}
}

test_allows_a_main_process_its_ttl if {
	given := fixture.changed({"request": {"main": true}, "spec": {"program": {"limits": {"timeout_ms": 9000000}}}})
	found := rule.deny with input as given
	found == set()
}

test_denies_what_a_main_process_asked_for if {
	given := object.union(fixture.limited("program", {"timeout_ms": 9000000}), {"request": {"main": true}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/timeout", [["replace", "/limits/timeout", "600s"]]]}
}

_background := fixture.changed({
	"request": {"background": true},
	"spec": {"program": {"limits": {"timeout_ms": 1800000}}},
})

test_allows_a_background_process_the_ttl if {
	given := object.union(_background, {"sandbox": {"profile": "default"}})
	found := rule.deny with input as given
	found == set()
}

test_denies_that_outside_a_sandbox if {
	found := rule.deny with input as _background
	fixture.brief(found) == {["/limits/timeout", []]}
}
