package sallyport.optional.content.unread_test

import data.sallyport.fixture
import data.sallyport.optional.content.unread as rule

test_allows if rule.deny == set() with input as fixture.with_content([{}])

test_denies if {
	found := rule.deny with input as fixture.with_content([{}, fixture.unread("binary")])
	fixture.messages(found) == {`"/workspace/a" is not UTF-8 text, so it cannot be checked`}
}

test_points_at_the_field_that_holds_the_code if {
	sent := fixture.with_content([object.union(fixture.unread("computed"), {"kind": "code", "path": ""})])
	every field, program in {"/code": {}, "/command": {"language": ""}, "": {"language": "", "args": []}} {
		found := rule.deny with input as object.union(sent, {"request": {"program": object.union(_code, program)}})
		fixture.brief(found) == {[field, []]}
	}
}

test_names_the_code_without_its_path if {
	sent := fixture.with_content([object.union(fixture.unread("binary"), {"kind": "code"})])
	found := rule.deny with input as object.union(sent, {"request": {"program": {"script": "/workspace/a"}}})
	fixture.messages(found) == {"the code is not UTF-8 text, so it cannot be checked"}
}

_code := {"language": "shell", "args": ["sh"]}

test_denies_an_input_without_content if count(rule.deny) == 1 with input as fixture.run
