package sallyport.rules.secrets.own_credential_test

import data.sallyport.fixture
import data.sallyport.rules.secrets.own_credential as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

_own := fixture.requesting({"own_credentials": ["authorization"]})

_lenient := {"name": "a", "own_credentials": true}

test_allows[name] if {
	some name, given in {
		"placeholder": fixture.requesting({"secrets": ["forge"]}),
		"another host": json.remove(_own, ["host_secrets"]),
		"the secret allows it": object.union(_own, {"host_secrets": [_lenient]}),
	}
	found := rule.deny with input as given
	found == set()
}

test_denies[name] if {
	some name, given in {
		"own": _own,
		"without the secret": json.remove(_own, ["spec/program/secrets"]),
		"one of two allows it": object.union(_own, {"host_secrets": [_lenient, {"name": "b"}]}),
		"unknown": json.remove(_own, ["http/own_credentials"]),
	}
	found := rule.deny with input as given
	fixture.brief(found) == {["/secrets", []]}
}
