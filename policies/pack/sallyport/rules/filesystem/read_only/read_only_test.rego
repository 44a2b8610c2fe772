package sallyport.rules.filesystem.read_only_test

import data.sallyport.fixture
import data.sallyport.rules.filesystem.read_only as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies if {
	found := rule.deny with input as fixture.asking({"read_only": false})
	fixture.brief(found) == {["/container/read_only", [["replace", "/container/read_only", true]]]}
}

test_denies_a_missing_field if {
	found := rule.deny with input as fixture.without("spec/container/read_only")
	fixture.brief(found) == {["/container/read_only", []]}
}

test_allows_a_disk[changes] if {
	some changes in [
		{"host": {"disk_limit": "own"}},
		{"host": {"disk_limit": "quota"}},
		{"host": {"disk_limit": ""}, "spec": {"container": {"unenforced": ["disk"]}}},
		{"host": {"disk_limit": ""}, "sandbox": {"profile": "workspace"}},
	]
	given := fixture.workspace(changes)
	found := rule.deny with input as given
	found == set()
}

test_denies_a_disk_that_nothing_holds if {
	given := json.remove(fixture.workspace({}), ["host/disk_limit"])
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/read_only", []]}
}

test_denies_a_disk_in_another_profile if {
	given := fixture.workspace({"profile": "build"})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/read_only", []]}
}

test_denies_a_disk_of_no_size if {
	given := fixture.workspace({
		"request": {"limits": {"disk_bytes": 0}},
		"spec": {"container": {"limits": {"disk_bytes": 0}}},
	})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", []]}
}
