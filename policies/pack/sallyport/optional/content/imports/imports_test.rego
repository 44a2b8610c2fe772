package sallyport.optional.content.imports_test

import data.sallyport.fixture
import data.sallyport.optional.content.imports as rule

_messages(items) := fixture.messages(found) if {
	found := rule.deny with input as fixture.with_content(items)
		with data.config.content.deny_imports as ["socket", "os.system"]
}

_python(modules, names) := {"kind": "code", "path": "", "language": "python", "imports": modules, "from_imports": names}

test_allows if {
	_messages([_python(["os", "socketserver", ".socket"], ["os.path", "x.socket", "re.*"])]) == set()
	_messages([fixture.unread("binary"), {"language": "shell", "opaque": true}]) == set()
}

test_denies_a_module_and_all_below_it if {
	every module in ["socket", "socket.x"] {
		_messages([_python([module], [])]) == {"the code imports socket, which is not allowed"}
	}
}

test_denies_a_name_from_a_module if {
	every name in ["os.system", "os.*"] {
		_messages([_python(["os"], [name])]) == {"the code imports os.system, which is not allowed"}
	}
}

test_denies_what_it_cannot_check if {
	every item in [
		object.union(_python([], []), {"opaque": true}),
		object.union(fixture.unread("binary"), {"language": "python"}),
		object.union(fixture.unread("computed"), {"language": "shell"}),
		fixture.unread("too_many"),
	] {
		count(_messages([item])) == 1
	}
}

test_checks_nothing_with_an_empty_list if {
	rule.deny == set() with input as fixture.with_content([{"language": "python", "opaque": true}])
}

test_denies_an_input_without_content if count(rule.deny) == 1 with input as fixture.run
