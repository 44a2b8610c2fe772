# METADATA
# title: No network
# description: >-
#   A container has only its own loopback. A program that needs a host names it in `egress`, and
#   the gateway makes the connection. On Kubernetes the network is `policy` instead, which
#   `isolation.enforced` checks.
# custom:
#   example: >-
#     `"container": {"network": "bridge"}`
package sallyport.rules.network.none

import data.sallyport.lib

deny contains lib.setting(
	"network", "none",
	"the container must have no network",
	"set the network to none, and name the hosts that the program needs in egress",
) if {
	not _safe
}

_safe if input.spec.container.network == "none"

_safe if {
	input.spec.container.network == "policy"
	"network" in input.spec.container.unenforced
}
