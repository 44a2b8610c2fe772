package sallyport.optional.content.secrets_test

import data.sallyport.fixture
import data.sallyport.optional.content.secrets as rule

test_allows if rule.deny == set() with input as fixture.with_content([{"secrets": []}, fixture.unread("binary")])

test_denies if {
	found := rule.deny with input as fixture.with_content([
		{"secrets": ["aws-access-token", "jwt"]},
		{"kind": "stdin", "secrets": ["jwt"]},
		{"kind": "command", "secrets": ["jwt"]},
	])

	{[finding.field, finding.message] | some finding in found} == {
		["/files", `"/workspace/a" holds a credential: aws-access-token, jwt`],
		["/stdin", "standard input holds a credential: jwt"],
		["/command", "the command holds a credential: jwt"],
	}
}

test_denies_what_a_limit_left_unsearched if {
	found := rule.deny with input as fixture.with_content([fixture.unread("too_large")])
	fixture.messages(found) == {`"/workspace/a" is over a limit, so it cannot be checked`}
}

test_denies_an_input_without_content if count(rule.deny) == 1 with input as fixture.run
