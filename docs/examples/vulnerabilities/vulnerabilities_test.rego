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

_request(attestations) := {
	"time": "2027-03-10T00:00:00Z",
	"image": {"repository": "registry.example/team/app", "attestations": attestations},
}

test_a_serious_vulnerability_denies if {
	found := vulnerabilities.deny with input as _request([_scan("2027-03-09T00:00:00Z", "CVE-2027-0001", "HIGH")])
	{finding.msg | some finding in found} == {"the image has CVE-2027-0001, which is HIGH"}
}

test_an_accepted_one_does_not if {
	vulnerabilities.deny == set() with input as _request([_scan("2027-03-09T00:00:00Z", "CVE-2027-0002", "HIGH")])
}

test_only_the_latest_scan_counts if {
	vulnerabilities.deny == set() with input as _request([
		_scan("2027-03-08T00:00:00Z", "CVE-2027-0001", "HIGH"),
		_scan("2027-03-09T00:00:00Z", "CVE-2027-0001", "LOW"),
	])
}

test_an_image_needs_a_scan if {
	found := vulnerabilities.deny with input as _request([])
	{finding.msg | some finding in found} == {"the image has no vulnerability scan from the last 168h"}
}
