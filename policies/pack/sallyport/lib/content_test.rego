package sallyport.lib_test

import data.sallyport
import data.sallyport.fixture

_denials(sent, reads) := [violation.message | some violation in verdict.violations] if {
	verdict := sallyport.decision with input as sent with data.config.site_reads as {"words": reads}
}

test_a_site_rule_does_not_pass_what_is_unread if {
	sent := fixture.with_content([fixture.unread("binary")])
	_denials(sent, ["content", "content.text"]) == [`"/workspace/a" is not UTF-8 text, so it cannot be checked`]
	_denials(sent, ["content", "content.text", "content.unread"]) == []
	_denials(sent, ["content", "content.sha256"]) == []
}

test_a_site_rule_does_not_pass_a_missing_digest if {
	sent := fixture.with_content([object.union(fixture.unread("streamed"), {"sha256": false})])
	count(_denials(sent, ["content", "content.sha256"])) == 1
}

test_a_site_rule_does_not_pass_an_input_without_content if count(_denials(fixture.run, ["content"])) == 1
