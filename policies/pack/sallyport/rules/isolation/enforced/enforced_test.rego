package sallyport.rules.isolation.enforced_test

import data.sallyport.fixture
import data.sallyport.rules.isolation.enforced as rule

_pod := fixture.changed({"spec": {"container": {"unenforced": ["network", "pids"]}}})

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_allows_what_is_accepted if {
	found := rule.deny with input as _pod with data.config.accept_unenforced as ["pids", "network"]
	found == set()
}

test_denies_the_rest if {
	found := rule.deny with input as _pod with data.config.accept_unenforced as ["network"]
	{finding.message | some finding in found} == {"this gateway's back end cannot enforce: pids"}
}

test_accepts_nothing_by_default if {
	found := rule.deny with input as _pod
	{finding.message | some finding in found} == {"this gateway's back end cannot enforce: network, pids"}
}

test_explains_a_name_and_shows_the_whole_line if {
	given := fixture.workspace({"spec": {"container": {"unenforced": ["pids", "disk", "user_namespace"]}}})
	found := rule.deny with input as given with data.config.accept_unenforced as ["pids"]
	some finding in found
	contains(finding.message, "cannot enforce: disk, user_namespace; disk means")
	contains(finding.message, "; user_namespace means")
	endswith(finding.hint, ": accept_unenforced: [disk, pids, user_namespace]")
}
