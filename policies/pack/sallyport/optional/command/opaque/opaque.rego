# METADATA
# title: No opaque commands
# description: >-
#   The command has no `eval`, computed program name, script from elsewhere or syntax error,
#   and no variable, such as `BASH_ENV` or `LD_PRELOAD`, that makes it run other code.
# custom:
#   example: >-
#     `"command": ["sh", "-c", "$TOOL --help"]`
package sallyport.optional.command.opaque

deny contains {
	"field": "/command",
	"message": "what this command runs cannot be known before it runs",
	"hint": "name each program literally, without eval, a script from elsewhere, or a variable such as BASH_ENV",
} if {
	not _readable
}

_readable if input.command.opaque == false
