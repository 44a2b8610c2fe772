# METADATA
# title: Fresh attestations
# description: >-
#   The image has an attestation with a time, and for each type that has one the newest is no
#   older than the limit, 90 days by default. A time more than five minutes ahead does not
#   count. An image with an attestation that could not be fetched is denied.
# custom:
#   example: >-
#     An image attested a year ago
#   settings: attestations.max_age
package sallyport.optional.image.attestation_age

import data.sallyport.lib

deny contains lib.unread_attestation if input.image.unread_attestations > 0

deny contains {
	"field": "/image",
	"message": "the image's attestations are missing, undated or too old",
	"hint": "use an image that was built or attested more recently",
} if {
	not _fresh
}

_ages[attestation.predicate_type] contains age_ms if {
	some attestation in input.image.attestations

	# Rego cannot count nanoseconds far outside these centuries.
	regex.match(`^(19|20|21)[0-9]{2}-`, attestation.time)
	age_ms := (time.parse_rfc3339_ns(input.time) - time.parse_rfc3339_ns(attestation.time)) / 1000000
	age_ms >= -300000
}

_fresh if {
	count(_ages) > 0
	every ages in _ages {
		min(ages) <= data.config.attestations.max_age_ms
	}
}
