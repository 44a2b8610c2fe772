# METADATA
# title: No capability is added
# description: >-
#   An added capability wins over dropping `ALL`, so none may be added. Where `user.non_root` allows root, it may have
#   `CHOWN`, `DAC_OVERRIDE`, `FOWNER`, `FSETID`, `KILL`, `SETGID` and `SETUID`.
# custom:
#   example: >-
#     `"container": {"cap_add": ["SYS_ADMIN"]}`
#   settings: root
package sallyport.rules.capabilities.none_added

import data.sallyport.lib

deny contains _finding if not _safe

_finding := lib.setting(
	"cap_add", [name | some name in input.request.container.cap_add; name in lib.root_capabilities],
	sprintf("only these capabilities may be added: %s", [concat(", ", lib.root_capabilities)]),
	"leave the others out",
) if {
	lib.root_allowed
} else := lib.setting("cap_add", [], "no capability may be added", "leave the list of added capabilities empty")

_safe if input.spec.container.cap_add == []

_safe if {
	lib.root_allowed
	every name in input.spec.container.cap_add {
		name in lib.root_capabilities
	}
}
