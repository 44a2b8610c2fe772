# METADATA
# title: No unsupported options
# description: >-
#   An option that the gateway does not implement, such as a Docker client's `Sysctls`, is
#   refused rather than ignored.
# custom:
#   example: >-
#     `docker run --sysctl kernel.shmmax=1`
package sallyport.rules.isolation.unsupported

deny contains {
	"field": "/container",
	"message": sprintf("these options are not supported: %s", [concat(", ", _options)]),
	"hint": "leave them out",
} if {
	not _supported
}

_options contains option if some option in input.spec.container.unsupported

_supported if input.spec.container.unsupported == []
