# METADATA
# description: Reads what "trivy image --format cosign-vuln" writes, once "cosign attest --type vuln" has signed it.
package trivy

# Early releases of cosign leave out the scheme.
_types := {"https://cosign.sigstore.dev/attestation/vuln/v1", "cosign.sigstore.dev/attestation/vuln/v1"}

# A report in another format would seem to have no findings, so it is no scan.
_scans contains attestation if {
	some attestation in input.image.attestations
	attestation.predicate_type in _types
	attestation.predicate.scanner.result.SchemaVersion == 2
	attestation.time != ""
}

# METADATA
# description: The time of the image's latest scan, in nanoseconds. It is undefined if there is none.
scanned_at := max({time.parse_rfc3339_ns(scan.time) | some scan in _scans})

# METADATA
# description: What the latest scan found.
found contains vulnerability if {
	some scan in _scans
	time.parse_rfc3339_ns(scan.time) == scanned_at
	some result in scan.predicate.scanner.result.Results
	some vulnerability in result.Vulnerabilities
}
