package sallyport.rules.filesystem.shm_size_test

import data.sallyport.fixture
import data.sallyport.rules.filesystem.shm_size as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_all_the_memory if {
	given := fixture.asking({"shm_bytes": 67108864})
	found := rule.deny with input as given
	found == set()
}

test_denies[size] if {
	some size in [0, -1, 67108865]
	given := fixture.asking({"shm_bytes": size})
	found := rule.deny with input as given
	fixture.brief(found) == {["/container/shm_size", [["remove", "/container/shm_size"]]]}
}

test_allows_an_input_with_none if {
	given := fixture.without("spec/container/shm_bytes")
	found := rule.deny with input as given
	found == set()
}
