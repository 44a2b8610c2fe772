package sallyport.site.vulnerabilities_test

import data.sallyport.site.vulnerabilities

_scan(at, id, severity) := {
	"predicate_type": "https://cosign.sigstore.dev/attestation/vuln/v1",
	"time": at,
	"predicate": {"scanner": {"result": {
		"SchemaVersion": 2,
		"Results": [{"Vulnerabilities": [{"VulnerabilityID": id, "Severity": severity}]}],
	}}},
}

_messages(attestations) := {finding.msg | some finding in findings} if {
	findings := vulnerabilities.deny with input.time as "2027-03-10T00:00:00Z"
		with input.image.repository as "registry.example/team/app"
		with input.image.attestations as attestations
}

test_a_serious_vulnerability_denies if {
	_messages([_scan("2027-03-09T00:00:00Z", "CVE-2027-0001", "HIGH")]) == {"the image has CVE-2027-0001, which is HIGH"}
}

test_an_accepted_one_does_not if {
	_messages([_scan("2027-03-09T00:00:00Z", "CVE-2027-0002", "HIGH")]) == set()
}

test_only_the_latest_scan_counts if {
	_messages([
		_scan("2027-03-08T00:00:00Z", "CVE-2027-0001", "HIGH"),
		_scan("2027-03-09T00:00:00Z", "CVE-2027-0001", "LOW"),
	]) == set()
}

test_an_image_needs_a_scan if {
	_messages([]) == {"the image has no vulnerability scan from the last 168h"}
}
