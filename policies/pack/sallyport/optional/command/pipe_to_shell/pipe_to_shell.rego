# METADATA
# title: No pipe into a shell
# description: >-
#   No shell takes its script from a pipe or a process substitution.
#   A command that is too large to parse fully is denied.
# custom:
#   example: >-
#     `"command": ["sh", "-c", "cat setup | sh"]`
package sallyport.optional.command.pipe_to_shell

import data.sallyport.lib

deny contains lib.truncated_command if input.command.truncated

deny contains {
	"field": "/command",
	"message": sprintf("a script is piped into %s", [call.program]),
	"hint": "send the script as code, where it can be read",
} if {
	some call in input.command.calls
	call.piped_script
}
