package sallyport.optional.content.imports_test

import data.sallyport.fixture
import data.sallyport.optional.content.imports as rule

_python(modules, names) := {"kind": "code", "path": "", "language": "python", "imports": modules, "from_imports": names}

test_allows if {
	sent := fixture.with_content([
		_python(["os", "socketserver", ".socket"], ["os.path", "x.socket", "re.*"]),
		_python([], []),
		fixture.unread("binary"),
		{"language": "shell", "opaque": true},
	])

	rule.deny == set() with input as sent with data.config.content.deny_imports as ["socket", "os.system"]
}

test_denies if {
	every item, module in {
		_python(["a", "socket"], []): "socket",
		_python(["socket.x", "z"], []): "socket",
		_python(["os"], ["os.system"]): "os.system",
		_python(["os"], ["os.*"]): "os.system",
	} {
		found := rule.deny with input as fixture.with_content([item])
			with data.config.content.deny_imports as ["socket", "os.system"]

		fixture.messages(found) == {sprintf("the code imports %s, which is not allowed", [module])}
	}
}

test_denies_what_it_cannot_check if {
	every item in [
		object.union(_python([], []), {"opaque": true}),
		object.union(fixture.unread("binary"), {"language": "python"}),
		object.union(fixture.unread("computed"), {"language": "shell"}),
		fixture.unread("too_many"),
	] {
		count(rule.deny) == 1 with input as fixture.with_content([item]) with data.config.content.deny_imports as ["a"]
	}
}

test_checks_nothing_with_an_empty_list if {
	rule.deny == set() with input as fixture.with_content([{"language": "python", "opaque": true}])
}

test_denies_an_input_without_content if count(rule.deny) == 1 with input as fixture.run
