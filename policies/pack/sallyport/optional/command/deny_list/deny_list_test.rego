package sallyport.optional.command.deny_list_test

import data.sallyport.fixture
import data.sallyport.optional.command.deny_list as rule

test_allows if {
	found := rule.deny with input as fixture.run
		with data.config.commands.deny as ["curl"]

	found == set()
}

test_denies if {
	found := rule.deny with input as fixture.run
		with data.config.commands.deny as ["python3"]

	fixture.brief(found) == {["/command", []]}
}

test_denies_a_truncated_command if {
	found := rule.deny with input as fixture.changed({"command": {"truncated": true, "programs": [], "calls": []}})
	{finding.hint | some finding in found} == {"split it into smaller commands, and send long text as files"}
}
