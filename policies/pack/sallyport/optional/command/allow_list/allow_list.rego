# METADATA
# title: Only listed programs
# description: >-
#   Every program that the command is seen to start is listed, by base name. Shells and wrappers
#   such as `env` count. Turn on `command.opaque` with it, or a computed name passes.
#   A command that is too large to parse fully is denied.
# custom:
#   example: >-
#     `"command": ["perl", "-e", "1"]`, when `perl` is not listed
#   settings: commands.allow
package sallyport.optional.command.allow_list

import data.sallyport.lib

deny contains lib.truncated_command if input.command.truncated

deny contains {
	"field": "/command",
	"message": sprintf("%q is not among the allowed programs", [program]),
	"hint": sprintf("the allowed programs are: %s", [concat(", ", data.config.commands.allow)]),
} if {
	some program in array.slice(_unlisted, 0, lib.max_findings)
}

_unlisted := [program |
	some program in input.command.programs
	not program in data.config.commands.allow
]
