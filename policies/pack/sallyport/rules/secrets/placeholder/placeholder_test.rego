package sallyport.rules.secrets.placeholder_test

import data.sallyport.fixture
import data.sallyport.rules.secrets.placeholder as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows if {
	found := rule.deny with input as fixture.requesting({"secrets": ["forge"]})
	found == set()
}

test_denies[name] if {
	some name, sent in {
		"misplaced": {"misplaced": ["forge"]},
		"plain": {"secrets": ["forge"], "scheme": "http"},
		"another host": {"secrets": ["other"]},
	}
	found := rule.deny with input as fixture.requesting(sent)
	fixture.brief(found) == {["/secrets", []]}
}
