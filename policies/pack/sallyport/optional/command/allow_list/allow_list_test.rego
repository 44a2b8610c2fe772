package sallyport.optional.command.allow_list_test

import data.sallyport.fixture
import data.sallyport.optional.command.allow_list as rule

test_allows if {
	found := rule.deny with input as fixture.run
		with data.config.commands.allow as ["python3"]

	found == set()
}

test_denies if {
	found := rule.deny with input as fixture.run
		with data.config.commands.allow as ["sh"]

	fixture.brief(found) == {["/command", []]}
}

test_denies_a_truncated_command if {
	found := rule.deny with input as fixture.changed({"command": {"truncated": true, "programs": [], "calls": []}})
	{finding.hint | some finding in found} == {"split it into smaller commands, and send long text as files"}
}
