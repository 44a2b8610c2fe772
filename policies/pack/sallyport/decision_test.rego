package sallyport_test

import data.sallyport
import data.sallyport.fixture

_bridge := fixture.asking({"network": "bridge"})

_violation := {
	"rule": "network.none",
	"field": "/container/network",
	"message": "the container must have no network",
	"hint": "set the network to none, and name the hosts that the program needs in egress",
}

_clean := {"allow": true, "profile": "default", "violations": [], "warnings": [], "exceptions": [], "fix": []}

_exception(rule) := {"id": "e", "rule": rule, "principal": "coder", "expires": "2027-02-01T00:00:00Z"}

_rules(decision) := {violation.rule | some violation in decision.violations}

test_allows_a_plain_run if sallyport.decision == _clean with input as fixture.run

test_denies_with_a_fix if {
	decision := sallyport.decision with input as _bridge
	decision == object.union(_clean, {
		"allow": false,
		"violations": [_violation],
		"fix": [{"op": "replace", "path": "/container/network", "value": "none"}],
	})
}

test_warn_allows_and_says_so if {
	decision := sallyport.decision with input as _bridge with data.config.modes as {"network.none": "warn"}
	decision == object.union(_clean, {"warnings": [_violation]})
}

test_off_is_silent if {
	sallyport.decision == _clean with input as _bridge with data.config.modes as {"network.none": "off"}
}

test_an_unknown_mode_enforces if {
	_rules(sallyport.decision) == {"network.none"} with input as _bridge with data.config.modes as {"network.none": false}
}

test_an_exception_is_in_the_verdict if {
	decision := sallyport.decision with input as _bridge with data.config.exceptions as [_exception("network.none")]
	decision == object.union(_clean, {"exceptions": [_exception("network.none")]})
}

test_five_rules_are_never_relaxed[rule] if {
	some rule, given in {
		"image.verified": fixture.changed({"image": {"verified": false}}),
		"mounts.engine_socket": fixture.asking({"mounts": [fixture.bind("/run/docker.sock")]}),
		"mounts.state_folder": fixture.asking({"mounts": [fixture.bind("/var/lib/sallyport")]}),
		"namespaces.host": fixture.asking({"namespaces": {"pid": "host"}}),
		"privileges.privileged": fixture.asking({"privileged": true}),
	}
	decision := sallyport.decision with input as given
		with data.config.modes as {rule: "off"}
		with data.config.exceptions as [_exception(rule)]

	_rules(decision) == {rule}
}

test_an_optional_rule_is_off_without_a_mode if {
	given := fixture.changed({"command": {"opaque": true}})
	sallyport.decision == _clean with input as given
	_rules(sallyport.decision) == {"command.opaque"} with input as given
		with data.config.modes as {"command.opaque": "enforce"}
}

test_a_site_rule_may_give_a_bare_message if {
	decision := sallyport.decision with input as fixture.run with sallyport.site as {"mine": {"deny": {"no"}}}
	decision.violations == [{"rule": "site.mine", "field": "", "message": "no", "hint": ""}]
}

test_an_empty_input_is_denied if {
	decision := sallyport.decision with input as {}
	decision.allow == false
	"policy.input" in _rules(decision)
}

test_says_why_it_chose_build if {
	given := fixture.changed({"profile": "build", "command": {"calls": [{"program": "make", "args": []}]}})
	decision := sallyport.decision with input as given
	decision.profile_reason == `"make" is a build, and the request names no profile`
}

test_a_site_rule_denies_when_what_it_reads_is_incomplete if {
	reads := {"a": ["command"], "b": ["attestations"], "c": ["predicates"]}
	every rule, change in {
		"site.a": {"command": {"truncated": true}},
		"site.b": {"image": {"unread_attestations": 1}},
		"site.c": {"image": {"attestations": [{"unread": true}]}},
	} {
		verdict := sallyport.decision with input as fixture.changed(change) with data.config.site_reads as reads
		[violation.rule | some violation in verdict.violations] == [rule]
	}
}

test_a_verdict_is_bounded if {
	long := concat("", ["xxxxxxxxxx" | some _ in numbers.range(1, 410)])
	findings := {sprintf("%d%s", [n, long]) | some n in numbers.range(1, 65)}
	verdict := sallyport.decision with input as fixture.run with sallyport.site as {"a": {"deny": findings}}
	count(verdict.violations) == 64
	count(verdict.violations[0].message) == 4096
}

test_allows_a_workspace if sallyport.decision.allow with input as fixture.workspace({})

_refused := {"spec": {"container": {"refused": ["no such network"]}}}

test_a_rules_denial_stands_for_the_back_ends if {
	_rules(sallyport.decision) == {"network.none"} with input as object.union(_bridge, _refused)
}

test_denies_what_the_back_end_refuses[title] if {
	some title, given in {"no finding": fixture.run, "a waived finding": _bridge}
	decision := sallyport.decision with input as object.union(given, _refused)
		with data.config.modes as {"network.none": "warn", "isolation.enforced": "off"}

	not decision.allow
	[[violation.rule, violation.message] | some violation in decision.violations] == [[
		"isolation.enforced",
		"this gateway's back end cannot start this container: no such network",
	]]
}

_asking := {"mine": {"ask": {"why?"}}}

_ask := {"rule": "site.mine", "field": "", "message": "why?", "hint": ""}

_approval(rules) := {"approval": {"id": "a", "approver": "ann", "rules": rules}}

test_an_ask_alone_does_not_allow if {
	decision := sallyport.decision with input as fixture.run with sallyport.site as _asking
	decision == object.union(_clean, {"allow": false, "asks": [_ask]})
}

test_nobody_is_asked_about_a_denied_request if {
	decision := sallyport.decision with input as _bridge with sallyport.site as _asking
	_rules(decision) == {"network.none"}
	not decision.asks
}

test_nobody_is_asked_about_what_the_back_end_refuses if {
	given := fixture.changed({"spec": {"container": {"refused": ["no"]}}})
	decision := sallyport.decision with input as given with sallyport.site as _asking
	_rules(decision) == {"isolation.enforced"}
	not decision.asks
}

test_an_approval_answers_its_rules if {
	sallyport.decision == _clean with input as fixture.changed(_approval(["site.mine"])) with sallyport.site as _asking
}

test_an_approval_answers_no_other_rule if {
	given := fixture.changed(_approval(["site.other"]))
	decision := sallyport.decision with input as given with sallyport.site as _asking
	decision == object.union(_clean, {"allow": false, "asks": [_ask]})
}

test_an_approval_lifts_no_denial if {
	given := fixture.changed(_approval(["site.mine"]))
	decision := sallyport.decision with input as given with sallyport.site as {"mine": {"ask": {"why?"}, "deny": {"why?"}}}
	decision == object.union(_clean, {"allow": false, "violations": [_ask]})
}

test_an_ask_in_warn_mode_only_warns if {
	decision := sallyport.decision with input as fixture.run
		with sallyport.site as _asking
		with data.config.modes as {"site.mine": "warn"}
	decision == object.union(_clean, {"warnings": [_ask]})
}

test_an_exception_waives_an_ask if {
	decision := sallyport.decision with input as fixture.run
		with sallyport.site as _asking
		with data.config.exceptions as [_exception("site.mine")]
	decision == object.union(_clean, {"exceptions": [_exception("site.mine")]})
}

test_msg_is_taken_for_message if {
	decision := sallyport.decision with input as fixture.run with sallyport.site as {"mine": {"deny": {{"msg": "no"}}}}
	decision.violations == [{"rule": "site.mine", "field": "", "message": "no", "hint": ""}]
}

test_an_unknown_member_denies_whatever_the_mode if {
	every site in [{"deny": {{"mesage": "no"}}}, {"ask": {{"hnit": "no"}}}, {"deny": {{"msg": "a", "message": "b"}}}] {
		decision := sallyport.decision with input as fixture.run
			with sallyport.site as {"mine": site}
			with data.config.modes as {"site.mine": "warn"}

		[violation.rule | some violation in decision.violations] == ["policy.error"]
	}
}

test_a_spent_budget_denies_and_stops_work_unless_it_is_relaxed[name] if {
	some name, [modes, exceptions, want] in {
		"enforced": [{}, [], {"budget.runs"}],
		"in warn mode": [{"budget.runs": "warn"}, [], set()],
		"waived": [{}, [_exception("budget.runs")], set()],
	}
	[decision, stopping] := [sallyport.decision, sallyport.over_budget] with input as fixture.spending("run", {"runs": 1})
		with data.config.defaults.budget as {"runs": 1}
		with data.config.modes as modes
		with data.config.exceptions as exceptions
	_rules(decision) == want
	{finding.rule | some finding in stopping} == want
}
