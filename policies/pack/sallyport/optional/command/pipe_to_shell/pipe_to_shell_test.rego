package sallyport.optional.command.pipe_to_shell_test

import data.sallyport.fixture
import data.sallyport.optional.command.pipe_to_shell as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies if {
	given := fixture.changed({"command": {"calls": [{"program": "sh", "piped_script": true}]}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/command", []]}
}

test_denies_a_truncated_command if {
	found := rule.deny with input as fixture.changed({"command": {"truncated": true, "programs": [], "calls": []}})
	{finding.hint | some finding in found} == {"split it into smaller commands, and send long text as files"}
}
