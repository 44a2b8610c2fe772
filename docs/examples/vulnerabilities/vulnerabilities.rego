# METADATA
# description: An image needs a recent scan, with no serious vulnerability that has not been accepted.
# entrypoint: true
package sallyport.site.vulnerabilities

import data.scans
import data.trivy

deny contains {
	"field": "/image",
	"msg": sprintf("the image has no vulnerability scan from the last %s", [scans.max_age]),
	"hint": "scan it with Trivy, and attest the result",
} if {
	not _exempt
	not _recent
}

deny contains {
	"field": "/image",
	"msg": sprintf("the image has %s, which is %s", [found.VulnerabilityID, found.Severity]),
	"hint": "use an image that has the fix",
} if {
	not _exempt
	some found in trivy.found
	found.Severity in scans.severities
	not found.VulnerabilityID in scans.accepted
}

_exempt if input.image.repository in scans.exempt

_recent if time.parse_rfc3339_ns(input.time) - trivy.scanned_at <= time.parse_duration_ns(scans.max_age)
