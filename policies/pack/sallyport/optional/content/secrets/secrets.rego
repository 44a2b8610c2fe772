# METADATA
# title: No credentials
# description: >-
#   No credential is found in the code, the command, the input or the files. What a size limit kept from
#   being searched is denied too. See [Content](content.md#secrets).
# custom:
#   example: >-
#     code that holds an AWS access key
package sallyport.optional.content.secrets

import data.sallyport.lib

deny contains lib.no_content if not lib.has_content

deny contains lib.content_finding(item, problem, "take it out; if it is real, have it revoked") if {
	some item in lib.first_findings([item | some item in input.content; count(item.secrets) > 0])
	problem := sprintf("holds a credential: %s", [concat(", ", item.secrets)])
}

deny contains finding if {
	some finding in lib.unread_findings([item |
		some item in input.content
		item.unread_reason in {"too_large", "too_many"}
	])
}
