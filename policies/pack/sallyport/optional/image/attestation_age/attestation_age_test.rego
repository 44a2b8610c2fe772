package sallyport.optional.image.attestation_age_test

import data.sallyport.fixture
import data.sallyport.optional.image.attestation_age as rule

test_allows_the_newest_of_a_type if {
	given := fixture.changed({"image": {"attestations": [
		{"predicate_type": "scan", "time": "2020-01-01T00:00:00Z"},
		{"predicate_type": "scan", "time": "2027-01-01T00:00:00Z"},
	]}})
	found := rule.deny with input as given
	found == set()
}

test_denies_one_stale_type if {
	given := fixture.changed({"image": {"attestations": [
		{"predicate_type": "sbom", "time": "2020-01-01T00:00:00Z"},
		{"predicate_type": "scan", "time": "2027-01-01T00:00:00Z"},
	]}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/image", []]}
}

test_denies[made] if {
	some made in ["", "0001-01-01T00:00:00Z", "2026-01-01T00:00:00Z", "2028-01-01T00:00:00Z"]
	given := fixture.changed({"image": {"attestations": [{"predicate_type": "scan", "time": made}]}})
	found := rule.deny with input as given
	fixture.brief(found) == {["/image", []]}
}

test_denies_none if {
	found := rule.deny with input as fixture.run
	fixture.brief(found) == {["/image", []]}
}

test_denies_when_an_attestation_was_not_fetched if {
	found := rule.deny with input as fixture.changed({"image": {
		"attestations": [{"predicate_type": "scan", "time": fixture.run.time}],
		"unread_attestations": 1,
	}})

	{finding.field | some finding in found} == {"/image"}
}
