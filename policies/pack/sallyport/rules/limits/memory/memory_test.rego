package sallyport.rules.limits.memory_test

import data.sallyport.fixture
import data.sallyport.rules.limits.memory as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_the_ceiling if {
	found := rule.deny with input as fixture.limited("container", {"memory_bytes": 2147483648})
	found == set()
}

test_denies_more if {
	found := rule.deny with input as fixture.limited("container", {"memory_bytes": 2147483649})
	fixture.brief(found) == {["/limits/memory", [["replace", "/limits/memory", "2048MiB"]]]}
}

test_denies_no_limit[value] if {
	some value in [0, -1, 6291455]
	found := rule.deny with input as fixture.limited("container", {"memory_bytes": value})
	fixture.brief(found) == {["/limits/memory", [["replace", "/limits/memory", "64MiB"]]]}
}

test_denies_a_missing_field if {
	found := rule.deny with input as fixture.without("spec/container/limits/memory_bytes")
	fixture.brief(found) == {["/limits/memory", []]}
}

test_fix_frees_a_tmpfs_that_would_not_fit if {
	given := object.union(
		fixture.limited("container", {"memory_bytes": 0}),
		{"request": {"container": {"tmpfs": [{"size_bytes": 67108864}]}}},
	)
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/memory", [
		["replace", "/limits/memory", "64MiB"],
		["remove", "/container/tmpfs/0/size"],
	]]}
}

test_fix_drops_a_shm_size_that_would_not_fit if {
	given := object.union(
		fixture.limited("container", {"memory_bytes": 0}),
		{"request": {"container": {"shm_bytes": 67108865}}},
	)
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/memory", [
		["replace", "/limits/memory", "64MiB"],
		["remove", "/container/shm_size"],
	]]}
}
