package sallyport.rules.isolation.unchanged_test

import data.sallyport.fixture
import data.sallyport.rules.isolation.unchanged as rule

test_allows_the_same if {
	given := fixture.changed({"action": "exec", "request": {"limits": {"pids": 16, "timeout_ms": 1}}})
	found := rule.deny with input as given
	found == set()
}

test_allows_no_network_in_a_pod if {
	given := fixture.changed({
		"action": "exec",
		"request": {"container": {"network": "none"}},
		"spec": {"container": {"network": "policy"}},
	})
	found := rule.deny with input as given
	found == set()
}

test_denies_another_user if {
	given := fixture.changed({"action": "exec", "request": {"container": {"user": "1:1"}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/user", [["remove", "/container/user"]]]}
}

test_denies_more_processes if {
	given := fixture.changed({"action": "exec", "request": {"limits": {"pids": 17}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/pids", [["remove", "/limits/pids"]]]}
}

test_denies_another_profile if {
	found := rule.deny with input as fixture.changed({"action": "exec", "request": {"profile": "build"}})
	fixture.brief(found) == {["/profile", [["remove", "/profile"]]]}
}

test_denies_a_new_cache if {
	given := fixture.changed({"action": "exec", "request": {"caches": [{"cache": "npm"}]}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/caches", [["remove", "/caches"]]]}
}

test_allows_any_user_where_root_can_switch[request] if {
	some request in [{"program": {"user": "node"}}, {"container": {"user": "node"}}]
	given := fixture.workspace({"action": "exec", "request": request})
	found := rule.deny with input as given
	found == set()
}

test_allows_another_spelling_of_the_containers_root[request] if {
	some request in [{"program": {"user": "root"}}, {"container": {"user": "0"}}]
	given := fixture.changed({"action": "exec", "request": request, "spec": {"container": {"user": "0:0"}}})
	found := rule.deny with input as given
	found == set()
}

test_denies_a_programs_user_elsewhere[action] if {
	some action in ["run", "create", "exec"]
	given := fixture.changed({"action": action, "request": {"program": {"user": "root"}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/user", [["remove", "/user"]]]}
}

test_denies_another_disk if {
	given := fixture.workspace({"action": "exec", "request": {"limits": {"disk_bytes": 1}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/limits/disk", [["remove", "/limits/disk"]]]}
}

test_denies_another_shm_size if {
	given := fixture.changed({"action": "exec", "request": {"container": {"shm_bytes": 1}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/shm_size", [["remove", "/container/shm_size"]]]}
}

test_denies_another_setting if {
	given := fixture.changed({"action": "exec", "request": {"container": {"read_only": false}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/read_only", [["remove", "/container/read_only"]]]}
}
