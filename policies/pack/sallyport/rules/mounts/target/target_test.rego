package sallyport.rules.mounts.target_test

import data.sallyport.fixture
import data.sallyport.rules.mounts.target as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_a_mount[target] if {
	some target in ["/in", "/devices", "/workspace/in"]
	given := fixture.asking({"mounts": [object.union(fixture.bind("/srv/in"), {"target": target})]})
	found := rule.deny with input as given
	found == set()
}

test_denies_a_mount[target] if {
	some target in [
		"/",
		"",
		"in",
		"/proc",
		"/sys/fs",
		"/dev/shm",
		"/.sallyport/guest",
		"/workspace",
		"/tmp",
		"//proc",
		"/in/../proc",
		"/in/",
	]
	given := fixture.asking({"mounts": [object.union(fixture.bind("/srv/in"), {"target": target})]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_the_second_at_a_target if {
	given := fixture.asking({"mounts": [fixture.bind("/srv/a"), fixture.bind("/srv/b")]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/1", [["remove", "/container/mounts/1"]]]}
}

test_denies_a_tmpfs if {
	found := rule.deny with input as fixture.asking({"tmpfs": [fixture.tmpfs("/.sallyport")]})
	fixture.brief(found) == {["/container/tmpfs/0", [["remove", "/container/tmpfs/0"]]]}
}

test_denies_an_images_volume if {
	given := fixture.changed({"spec": {"container": {"tmpfs": [fixture.tmpfs("/")]}}})
	found := rule.deny with input as given
	fixture.brief(found) == {["", []]}
}

test_allows_a_volume_on_a_disk[target] if {
	some target in ["/data", "/workspace", "/tmp"]
	given := fixture.workspace_asking({"mounts": [fixture.volume(target)]})
	found := rule.deny with input as given
	found == set()
}

test_denies_a_volume_on_a_disk[target] if {
	some target in ["/", "data", "/proc", "/.sallyport"]
	given := fixture.workspace_asking({"mounts": [fixture.volume(target)]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_a_mount_that_hides_a_folder_of_the_disk[target] if {
	some target in ["/workspace", "/tmp"]
	given := fixture.workspace_asking({"mounts": [object.union(fixture.bind("/srv/in"), {"target": target})]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}
