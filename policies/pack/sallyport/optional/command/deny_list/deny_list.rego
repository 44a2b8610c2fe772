# METADATA
# title: No listed program
# description: >-
#   No program that the command is seen to start is listed, by base name.
#   A command that is too large to parse fully is denied.
# custom:
#   example: >-
#     `"command": ["sh", "-c", "env curl example.org"]`, when `curl` is listed
#   settings: commands.deny
package sallyport.optional.command.deny_list

import data.sallyport.lib

deny contains lib.truncated_command if input.command.truncated

deny contains {
	"field": "/command",
	"message": sprintf("%q is not allowed", [program]),
	"hint": "do the work without it",
} if {
	some program in input.command.programs
	program in data.config.commands.deny
}
