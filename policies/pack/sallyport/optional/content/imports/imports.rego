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
	some [item, module] in lib.first_findings([[item, module] |
		some item in input.content
		some module in _listed_in(item)
	])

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

# Without a digest, it stands for the files of an archive that are not listed.
_may_be_code(item) if {
	item.kind == "upload"
	not item.sha256
}

_listed_in(item) := {module |
	names := [concat("", [name, "."]) | some name in array.concat(item.imports, item.from_imports)]
	some module in data.config.content.deny_imports
	_covers(names, module)
}

_covers(names, module) if strings.any_prefix_match(names, concat("", [module, "."]))

# "from os import *" may bring os.system.
_covers(names, module) if regex.replace(module, `[^.]+$`, "*.") in names
