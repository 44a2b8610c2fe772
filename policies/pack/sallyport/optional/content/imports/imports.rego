# METADATA
# title: No listed import
# description: >-
#   No Python in the request imports a listed module, or one below it. Python that can import by a computed name is
#   denied too, and so is Python or a shell script that could not be read. See [Content](content.md#imports).
# custom:
#   example: >-
#     `"code": "from urllib import request"`, when `urllib.request` is listed
#   settings: content.deny_imports
package sallyport.optional.content.imports

import data.sallyport.lib

deny contains lib.no_content if not lib.has_content

deny contains lib.content_finding(item, problem, "do the work without it") if {
	some item in lib.first_findings([item |
		some item in _checked
		strings.any_prefix_match(_names(item), _all_prefixes)
	])

	names := _names(item)
	some module, prefixes in _prefixes
	strings.any_prefix_match(names, prefixes)
	problem := sprintf("imports %s, which is not allowed", [module])
}

deny contains lib.content_finding(item, problem, hint) if {
	some item in lib.first_findings([item |
		some item in _checked
		item.language == "python"
		item.opaque
		not item.unread
	])

	problem := "can import by a computed name, or is not valid Python, so its imports cannot be checked"
	hint := "use import statements only, without __import__, importlib, exec, eval, compile, globals or sys.modules"
}

deny contains finding if {
	some finding in lib.unread_findings([item | some item in _checked; item.unread; _may_be_code(item)])
}

# With nothing listed, it does not matter what the code imports.
_checked := input.content if count(data.config.content.deny_imports) > 0

_may_be_code(item) if item.language != ""

_may_be_code(item) if item.unread_reason == "too_many"

# A name is covered if it begins with one of these. "from os import *" may bring os.system.
_prefixes[module] := [concat("", [module, "."]), regex.replace(module, `[^.]+$`, "*.")] if {
	some module in data.config.content.deny_imports
}

_all_prefixes := [prefix | some pair in _prefixes; some prefix in pair]

_names(item) := split(concat("", [concat(". ", array.concat(item.imports, item.from_imports)), "."]), " ")
