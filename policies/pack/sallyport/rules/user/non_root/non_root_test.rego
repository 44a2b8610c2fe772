package sallyport.rules.user.non_root_test

import data.sallyport.fixture
import data.sallyport.rules.user.non_root as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies[value] if {
	some value in [
		"",
		"0",
		"00",
		"0:0",
		"root",
		"root:x",
		"nobody",
		"1000",
		"1000:0",
		"1000:00",
		"+1:1",
		"-1:1",
		"1:1\n",
		"4294967296:1",
		"1:2147483648",
	]
	found := rule.deny with input as fixture.asking({"user": value})
	fixture.brief(found) == {["/container/user", [["replace", "/container/user", "65534:65534"]]]}
}

test_denies_a_missing_field if {
	found := rule.deny with input as fixture.without("spec/container/user")
	fixture.brief(found) == {["/container/user", []]}
}

test_allows_another_user if {
	found := rule.deny with input as fixture.asking({"user": "1000:1000"})
	found == set()
}

test_denies_an_exec_as_root if {
	found := rule.deny with input as fixture.changed({"request": {"container": {"user": "0:0"}}})
	fixture.brief(found) == {["/container/user", [["replace", "/container/user", "65534:65534"]]]}
}

test_allows_root_that_is_not_the_hosts[container] if {
	some container in [
		{"namespaces": {"user": "private"}},
		{"namespaces": {"user": "shared"}},
		{"namespaces": {"user": "host"}, "isolation": "gvisor"},
		{"namespaces": {"user": "host"}, "isolation": "microvm"},
		{"namespaces": {"user": "host"}, "unenforced": ["user_namespace"]},
	]
	given := fixture.workspace({"spec": {"container": container}})
	found := rule.deny with input as given
	found == set()
}

test_denies_the_hosts_root if {
	given := fixture.workspace({"spec": {"container": {"namespaces": {"user": "host"}}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/user", []]}
}

test_denies_a_programs_user_without_root if {
	given := fixture.changed({"spec": {"program": {"user": "1:1"}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/user", []]}
}

test_denies_a_name_that_nothing_can_look_up if {
	given := fixture.workspace({"request": {"program": {"user": "node"}}, "spec": {"container": {"user": "node"}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/user", [["replace", "/user", "65534:65534"]]]}
}

test_allows_root_a_read_only_mount_and_a_volume if {
	given := fixture.workspace_asking({"mounts": [fixture.bind("/srv/in"), fixture.volume("/data")]})
	found := rule.deny with input as given
	found == set()
}

test_denies_root_a_writable_mount if {
	given := fixture.workspace_asking({"mounts": [object.union(fixture.bind("/srv/in"), {"read_only": false})]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["add", "/container/mounts/0/read_only", true]]]}
}
