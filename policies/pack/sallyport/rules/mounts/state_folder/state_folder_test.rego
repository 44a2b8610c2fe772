package sallyport.rules.mounts.state_folder_test

import data.sallyport.fixture
import data.sallyport.rules.mounts.state_folder as rule

test_allows_a_longer_name if {
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind("/var/lib/sallyport-data")]})
	found == set()
}

test_denies[source] if {
	some source in ["/", "/var/lib", "/var/lib/sallyport", "/var/lib/sallyport/keys/log.key"]
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind(source)]})
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_a_cache if {
	given := fixture.cached(object.union(fixture.bind("/var/lib/sallyport/images"), {"cache": "npm"}))
	found := rule.deny with input as given
	fixture.brief(found) == {["/caches/0", [["remove", "/caches/0"]]]}
}

test_denies_when_the_folder_is_unknown if {
	given := object.union(fixture.asking({"mounts": [fixture.bind("/srv/in")]}), {"host": {"state_dir": ""}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_a_secret_elsewhere[source] if {
	some source in ["/etc/keys/forge", "/etc/keys", "/etc"]
	mounting := fixture.asking({"mounts": [fixture.bind(source)]})
	found := rule.deny with input as object.union(mounting, {"host": {"secret_files": ["/etc/keys/forge"]}})
	count(found) == 1
}
