package sallyport.rules.limits.explicit_test

import data.sallyport.fixture
import data.sallyport.rules.limits.explicit as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_a_whole_request if {
	given := fixture.changed({"request": {
		"limits": {"memory_bytes": 1, "millicores": 1, "pids": 1},
		"container": {"network": "none", "user": "1:1", "read_only": true, "cap_drop": [], "no_new_privileges": true},
	}})
	found := rule.deny with input as given
		with data.config.defaults.strict as true

	found == set()
}

test_adds_a_member if {
	given := fixture.changed({"request": {
		"limits": {"memory_bytes": 1, "millicores": 1},
		"container": {"network": "none", "user": "1:1", "read_only": true, "cap_drop": [], "no_new_privileges": true},
	}})
	found := rule.deny with input as given
		with data.config.defaults.strict as true

	fixture.brief(found) == {["/limits/pids", [["add", "/limits/pids", 16]]]}
}

test_adds_an_absent_parent_whole if {
	given := fixture.changed({"request": {
		"limits": {"ttl_ms": 1},
		"container": {"network": "none", "user": "1:1", "read_only": true, "cap_drop": [], "no_new_privileges": true},
	}})
	found := rule.deny with input as given
		with data.config.defaults.strict as true

	fixture.brief(found) == {
		["/limits/cpus", [["add", "/limits", {"cpus": 0.5, "memory": "64MiB", "pids": 16}]]],
		["/limits/memory", [["add", "/limits", {"cpus": 0.5, "memory": "64MiB", "pids": 16}]]],
		["/limits/pids", [["add", "/limits", {"cpus": 0.5, "memory": "64MiB", "pids": 16}]]],
	}
}

test_ignores_an_exec if {
	found := rule.deny with input as fixture.changed({"action": "exec"})
		with data.config.defaults.strict as true

	found == set()
}

test_fix_has_a_workspaces_values if {
	given := fixture.workspace({"request": {"limits": {"memory_bytes": 1, "millicores": 1, "pids": 1}}})
	found := rule.deny with input as given with data.config.defaults.strict as true
	{op | some finding in found; some op in finding.fix} == {{"op": "add", "path": "/container", "value": {
		"network": "none",
		"user": "0:0",
		"read_only": false,
		"cap_drop": ["ALL"],
		"cap_add": given.spec.container.cap_add,
		"no_new_privileges": true,
	}}}
}
