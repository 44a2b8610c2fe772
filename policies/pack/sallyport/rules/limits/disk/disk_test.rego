package sallyport.rules.limits.disk_test

import data.sallyport.fixture
import data.sallyport.rules.limits.disk as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

_sized(size) := fixture.workspace({
	"request": {"limits": {"disk_bytes": size}},
	"spec": {"container": {"limits": {"disk_bytes": size}}},
})

test_allows[size] if {
	some size in [16777216, 17179869184]
	given := _sized(size)
	found := rule.deny with input as given
	found == set()
}

test_denies_too_little[size] if {
	some size in [16777215, 0, -1]
	given := _sized(size)
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", [["replace", "/limits/disk", "4096MiB"]]]}
}

test_denies_too_much if {
	given := _sized(17179869185)
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", [["replace", "/limits/disk", "16384MiB"]]]}
}

test_denies_a_profile_with_none[size] if {
	some size in [0, 16777216]
	given := fixture.limited("container", {"disk_bytes": size})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", [["remove", "/limits/disk"]]]}
}

test_denies_a_read_only_root if {
	given := object.union(_sized(16777216), {"spec": {"container": {"read_only": true}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", [["remove", "/limits/disk"]]]}
}

test_denies_a_sandbox_whose_disk_was_taken_away if {
	given := fixture.workspace({"action": "exec", "sandbox": {"profile": "workspace"}})
	found := rule.deny with input as given
		with data.config.defaults.ceilings.disk_bytes as 0

	fixture.brief(found) == {["/limits/disk", []]}
}

_needs := [
	[{"snapshot": {"signed": false}}, "/snapshot"],
	[{"resume": {"profile": "default"}}, ""],
	[{"action": "snapshot"}, ""],
]

test_allows_what_needs_a_disk[changes] if {
	some [changes, _] in _needs
	given := fixture.workspace(changes)
	found := rule.deny with input as given
	found == set()
}

test_denies_that_without_one[changes] if {
	some [changes, field] in _needs
	given := fixture.changed(changes)
	found := rule.deny with input as given
	fixture.brief(found) == {[field, []]}
}

test_fix_gives_a_snapshot_its_disk if {
	given := fixture.workspace({
		"snapshot": {"signed": false},
		"request": {"container": {"read_only": true}},
		"spec": {"container": {"read_only": true, "limits": {"disk_bytes": 0}}},
	})
	found := rule.deny with input as given
	fixture.brief(found) == {["/snapshot", [["replace", "/container/read_only", false]]]}
}
