package sallyport.lib

has_content if is_array(input.content)

# The finding of each rule about content, for an input in which that was not worked out.
no_content := {"message": "the policy input does not list the request's content, so this rule cannot check it"}

# A finding about an item of input.content. It names the item, and never quotes it.
content_finding(item, problem, hint) := {
	"field": object.get({"code": _code_field, "stdin": "/stdin", "file": "/files", "command": "/command"}, item.kind, ""),
	"message": concat(" ", [_item_name(item), problem]),
	"hint": hint,
}

default _code_field := ""

_code_field := "/code" if {
	input.request.program.language != ""
} else := "/command" if {
	count(input.request.program.args) > 0
}

_item_name(item) := "standard input" if {
	item.kind == "stdin"
} else := "the command" if {
	item.kind == "command"
} else := "the code" if {
	item.kind == "code"
	item.path == ""
} else := "the code" if {
	item.kind == "code"
	item.path == input.request.program.script
} else := sprintf("%q", [item.path])

# An archive can have thousands of items, and a verdict shows only so many findings.
first_findings(list) := array.slice(list, 0, max_findings)

unread_findings(items) := {content_finding(item, why[0], why[1]) |
	some item in first_findings(items)
	why := object.get(_why_unread, object.get(item, "unread_reason", ""), ["could not be read", ""])
}

_why_unread := {
	"binary": ["is not UTF-8 text, so it cannot be checked", "send text, in UTF-8"],
	"too_large": ["is over a limit, so it cannot be checked", "send less at a time: 1 MiB in a file, and 4 MiB in all"],
	"too_many": ["gets too many files for all to be checked", "send at most 4,096 at a time"],
	"streamed": ["is a stream or a terminal, so it cannot be checked", "send all the input with the request"],
	"computed": [
		"depends on what is made or found only when it runs, so it cannot be checked",
		"send it as code, as a file, or as literal text in the command",
	],
	"not_recorded": ["is not kept in the log, so it is not checked", "send it in the files of a request"],
}

# The findings for a site's rule that reads these parts of the content, and would miss what an item lacks.
unchecked_content(_) := {no_content} if not has_content

unchecked_content(parts) := unread_findings([item | some item in input.content; _lacks(item, parts)]) if {
	has_content
	not "content.unread" in parts
}

_lacks(item, parts) if {
	item.unread
	some part in parts
	part in {"content.text", "content.findings"}
}

_lacks(item, parts) if {
	"content.sha256" in parts
	not item.sha256
}
