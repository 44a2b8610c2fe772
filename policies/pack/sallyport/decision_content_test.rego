package sallyport_test

import data.sallyport
import data.sallyport.fixture

test_a_site_rule_does_not_pass_what_is_unread if {
	sent := fixture.with_content([fixture.unread("binary")])
	every reads, messages in {
		["content", "content.text"]: [`"/workspace/a" is not UTF-8 text, so it cannot be checked`],
		["content", "content.text", "content.unread"]: [],
		["content", "content.sha256"]: [],
	} {
		verdict := sallyport.decision with input as sent with data.config.site_reads as {"words": reads}
		[violation.message | some violation in verdict.violations] == messages
	}
}

test_a_site_rule_does_not_pass_a_missing_digest_or_missing_content if {
	every sent in [fixture.with_content([object.union(fixture.unread("streamed"), {"sha256": false})]), fixture.run] {
		verdict := sallyport.decision with input as sent
			with data.config.site_reads as {"words": ["content", "content.sha256"]}

		[violation.rule | some violation in verdict.violations] == ["site.words"]
	}
}
