# METADATA
# title: No unread content
# description: >-
#   Policy could read all of the request's content: none of it is binary, too large, streamed, computed,
#   or an upload of which only a digest is recorded. See [Content](content.md#what-is-unread).
# custom:
#   example: >-
#     `"files": [{"path": "a.bin", "content": "AAEC", "encoding": "base64"}]`
package sallyport.optional.content.unread

import data.sallyport.lib

deny contains lib.no_content if not lib.has_content

deny contains finding if {
	some finding in lib.unread_findings([item | some item in input.content; not _is_read(item)])
}

_is_read(item) if item.unread == false
