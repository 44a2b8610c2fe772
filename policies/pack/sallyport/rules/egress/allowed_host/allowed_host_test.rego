package sallyport.rules.egress.allowed_host_test

import data.sallyport.fixture
import data.sallyport.rules.egress.allowed_host as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

test_denies_by_default if {
	found := rule.deny with input as fixture.connecting({})
	fixture.brief(found) == {["/egress/0", []]}
}

test_allows[host] if {
	some host in ["pkg.example.org:443", "PKG.example.org:443", "a.example.net:443", "a.b.example.net:443"]
	found := rule.deny with input as fixture.changed({"spec": {"program": {"egress": [host]}}})
		with data.config.defaults.egress as ["pkg.example.org:443", "*.example.net:443"]

	found == set()
}

test_denies[host] if {
	some host in [
		"pkg.example.org:80",
		"a.pkg.example.org:443",
		"example.net:443",
		"badexample.net:443",
		".example.net:443",
		"*.example.net:443",
		"other.example/.example.net:443",
		"a.example.net.other.example:443",
	]
	found := rule.deny with input as fixture.changed({"spec": {"program": {"egress": [host]}}})
		with data.config.defaults.egress as ["pkg.example.org:443", "*.example.net:443"]

	fixture.brief(found) == {["/egress/0", [["remove", "/egress/0"]]]}
}

test_a_secret_grants_no_host if {
	found := rule.deny with input as fixture.naming({"egress": ["git.example.org:443"]})
		with data.config.defaults.secrets as ["forge"]

	fixture.brief(found) == {["/secrets/0", [["remove", "/secrets/0"]]]}
	fixture.messages(found) == {`the secret "forge" is for git.example.org:443, which you may not reach`}
}

test_hides_the_hosts_of_an_unlisted_secret if {
	found := rule.deny with input as fixture.naming({"egress": ["git.example.org:443"]})
	fixture.messages(found) == {`the secret "forge" is for a host, which you may not reach`}
}
