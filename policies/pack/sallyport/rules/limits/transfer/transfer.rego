# METADATA
# title: File transfers within the limit
# description: >-
#   A file put into a sandbox, or taken out, is no larger than the profile allows. No content crosses
#   when files are listed, moved or deleted, so those have the size 0 and pass, however large the files are.
# custom:
#   example: >-
#     An upload of 1 GiB
#   settings: transfer
package sallyport.rules.limits.transfer

import data.sallyport.lib

deny contains {
	"message": sprintf("the file is larger than the limit of %v", [lib.spelled("transfer_bytes", _limit)]),
	"hint": "split or compress it",
} if {
	input.action in {"put", "get"}
	not _within
}

default _limit := 0

_limit := input.spec.program.limits.transfer_bytes

_within if {
	input.transfer.size_bytes >= 0
	input.transfer.size_bytes <= _limit
}
