package sallyport.rules.mounts.type_test

import data.sallyport.fixture
import data.sallyport.rules.mounts.type as rule

test_allows_a_bind if {
	found := rule.deny with input as fixture.asking({"mounts": [fixture.bind("/srv/in")]})
	found == set()
}

test_denies_a_volume if {
	given := fixture.asking({"mounts": [object.union(fixture.bind("data"), {"type": "volume"})]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_allows_an_anonymous_volume_on_a_disk if {
	given := fixture.workspace_asking({"mounts": [fixture.volume("/data")]})
	found := rule.deny with input as given
	found == set()
}

test_denies_one_without_a_disk if {
	given := fixture.asking({"mounts": [fixture.volume("/data")]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}

test_denies_other_volumes_on_a_disk[change] if {
	some change in [{"source": "data"}, {"read_only": true}, {"type": "image"}]
	given := fixture.workspace_asking({"mounts": [object.union(fixture.volume("/data"), change)]})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/mounts/0", [["remove", "/container/mounts/0"]]]}
}
