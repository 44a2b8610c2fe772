package sallyport.rules.limits.profile_test

import data.sallyport.fixture
import data.sallyport.rules.limits.profile as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies_an_unknown_one if {
	found := rule.deny with input as fixture.changed({"profile": "huge", "request": {"profile": "huge"}})
	fixture.brief(found) == {["/profile", [["replace", "/profile", "default"]]]}
}

test_denies_a_forbidden_one if {
	found := rule.deny with input as fixture.changed({"profile": "build", "request": {"profile": "build"}})
		with data.config.defaults.profiles as ["standard"]

	fixture.brief(found) == {["/profile", [["replace", "/profile", "standard"]]]}
}

test_offers_no_fix_when_there_is_no_profile if {
	found := rule.deny with input as fixture.run
		with data.config.defaults.profiles as []

	fixture.brief(found) == {["/profile", []]}
}

test_fix_drops_what_only_that_profile_allowed if {
	given := fixture.changed({"profile": "huge", "request": {
		"profile": "huge",
		"container": {"isolation": "container", "tmpfs": [{"exec": true, "size_bytes": 0}]},
	}})
	found := rule.deny with input as given
		with data.config.profiles.default.isolation as "gvisor"

	fixture.brief(found) == {["/profile", [
		["replace", "/profile", "default"],
		["replace", "/container/tmpfs/0/exec", false],
		["remove", "/container/isolation"],
	]]}
}

test_fix_of_a_create_is_the_workspace if {
	given := fixture.workspace({"profile": "huge", "request": {"profile": "huge"}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/profile", [["replace", "/profile", "workspace"]]]}
}

test_fix_drops_root_and_the_disk if {
	given := fixture.changed({"profile": "workspace", "request": {
		"profile": "workspace",
		"program": {"user": "node"},
		"limits": {"disk_bytes": 16777216},
		"container": {
			"user": "root",
			"read_only": false,
			"cap_add": ["KILL"],
			"cap_drop": ["CHOWN"],
			"mounts": [fixture.volume("/data")],
		},
	}})
	found := rule.deny with input as given
	some finding in found
	endswith(finding.hint, "the label workspace=true grants this one")
	{op.path: object.get(op, "value", null) | some op in finding.fix} == {
		"/profile": "default",
		"/user": null,
		"/limits/disk": null,
		"/container/user": "65534:65534",
		"/container/read_only": true,
		"/container/cap_add": null,
		"/container/cap_drop": ["ALL"],
		"/container/mounts/0": null,
	}
}
