package sallyport.rules.egress.allowed_request_test

import data.sallyport.fixture
import data.sallyport.rules.egress.allowed_request as rule

test_allows_a_plain_run if {
	found := rule.deny with input as fixture.run
	found == set()
}

_rules := [{"host": "pkg.example.org:443", "allow": [
	{"methods": ["GET"]},
	{"methods": ["POST"], "paths": ["/app.git/**"]},
]}]

test_allows_a_host_with_no_rule if {
	found := rule.deny with input as fixture.requesting({"method": "PUT"})
	found == set()
}

test_allows[name] if {
	some name, sent in {"any path": {"path": "/a"}, "listed path": {"method": "POST", "path": "/app.git/a/b"}}
	found := rule.deny with input as fixture.requesting(sent) with data.config.defaults.request_rules as _rules
	found == set()
}

test_allows_any_method_if_none_is_listed if {
	found := rule.deny with input as fixture.requesting({"method": "PUT"})
		with data.config.defaults.request_rules as [{"host": "pkg.example.org:443", "allow": [{"paths": ["/"]}]}]

	found == set()
}

test_denies[name] if {
	some name, sent in {
		"method": {"method": "PUT"},
		"letter case": {"method": "get"},
		"path": {"method": "POST", "path": "/other.git/a"},
	}
	found := rule.deny with input as fixture.requesting(sent) with data.config.defaults.request_rules as _rules
	{finding.hint | some finding in found} == {"it allows GET on any path; POST on /app.git/**"}
}

test_denies_a_missing_field[field] if {
	some field in ["http/method", "http/path"]
	found := rule.deny with input as json.remove(fixture.requesting({"method": "POST", "path": "/app.git"}), [field])
		with data.config.defaults.request_rules as _rules

	fixture.brief(found) == {["/egress", []]}
}
