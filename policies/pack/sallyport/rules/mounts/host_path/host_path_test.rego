package sallyport.rules.mounts.host_path_test

import data.sallyport.fixture
import data.sallyport.rules.mounts.host_path as rule

test_denies_by_default if {
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind("/srv/in")]})
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_allows_a_listed_path if {
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind("/srv/in")]})
		with data.config.defaults.mounts as ["/srv/in"]

	found == set()
}

test_denies_all_but_that_path[source] if {
	some source in ["/srv/input", "/srv/in/below", "/srv/IN"]
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind(source)]})
		with data.config.defaults.mounts as ["/srv/in"]

	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_what_is_no_file_or_folder[kind] if {
	some kind in ["other", "missing"]
	given := fixture.asking({"mounts": [object.union(fixture.bind("/srv/in"), {"kind": kind})]})
	found := rule.deny with input as given
		with data.config.defaults.mounts as ["/srv/in"]

	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_ignores_a_cache if {
	given := fixture.cached(object.union(fixture.bind("/srv/npm"), {"cache": "npm"}))
	found := rule.deny with input as given
	found == set()
}
