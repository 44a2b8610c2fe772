package suite

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/site"
)

func TestSuiteReportsFailuresAndCoverage(t *testing.T) {
	suite, err := Open(policytest.Folder(t,
		"no_curl.rego", noCurl+"\ndeny contains \"mcp\" if {\n\tinput.door == \"mcp\"\n}\n",
		"no_curl_test.rego", `package sallyport.site.no_curl_test

import data.sallyport.site.no_curl

test_passes if count(no_curl.deny) == 1 with input.command.programs as ["curl"]

test_fails if { print("seen"); count(no_curl.deny) == 1 with input.command.programs as ["ls"] }

todo_test_later if true
`))
	if err != nil {
		t.Fatal(err)
	}
	results, err := suite.RunRego(t.Context())
	want := []Result{
		{"test_passes", "no_curl_test.rego", 5, true, ""},
		{"test_fails", "no_curl_test.rego", 7, false, "an expression in the test is false or undefined\nseen"},
		{"todo_test_later", "no_curl_test.rego", 9, false, "a todo_ test does not pass; finish it or remove it"},
	}
	if diff := cmp.Diff(want, results); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if coverage, _ := suite.Coverage(); coverage.Percent >= 100 || coverage.Missed["no_curl.rego"][0] != 5 {
		t.Errorf("the untested rule is not reported: %+v", coverage)
	}
	in := &policies.Input{Door: "mcp", Host: policies.Host{Isolation: "container"}}
	if _, err := suite.Evaluate(t.Context(), in); err != nil {
		t.Fatal(err)
	}
	if coverage, _ := suite.Coverage(); coverage.Percent != 100 {
		t.Errorf("a case does not count: %+v", coverage)
	}
}

func TestBadTestsAreRefused(t *testing.T) {
	for _, test := range []struct{ file, content, want string }{
		{"a_test.rego", noCurl, "a_test.rego:3: the gateway does not load test files"},
		{"a_test.rego", "package a_test\n\ntest_a if input.spec.netwrok", "a_test.rego:3: rego_type_error: undefined ref"},
		{"a_test.yaml", "- name: a\n  request: {}\n  expect: {}", `a_test.yaml:1: a case needs a "name", a "request", and something to "expect"`},
		{"a_test.yaml", "name: a\nName: b", `a_test.yaml:2: "Name" is set twice`},
		{"a_test.yml", "name: a\nrequest: {}\nexpect: {alow: true}", `a_test.yml:3: unknown setting "alow"`},
		{"a_test.yaml", "- name: a\n  request: {}\n  expect: {allow: true, rules: }", "a_test.yaml:3: expect.rules has no value"},
		{"a_test.yaml", "- name: a\n  door: ftp\n  request: {}\n  expect: {allow: true}", `a_test.yaml:2: "ftp" is not one of`},
		{"a_test.yaml", "{name: a, action: forward, request: {}, expect: {allow: true}}", `a_test.yaml:1: a case has a "port"`},
		{"a_test.yaml", "{name: a, port: 80, request: {}, expect: {allow: true}}", `a_test.yaml:1: a case has a "port"`},
		{"a_test.yaml", "cases: {a: [], b: }", "a_test.yaml:1: expected a list of cases"},
		{"a_test.yaml", "cases: []\nmodes: {}", `a_test.yaml:2: unknown setting "modes"`},
		{"a_test.yaml", "{name: a, action: exec, expect: {allow: true}}", `a case needs a "name", a "request"`},
		{"a_test.yaml", "{name: a, action: connect, expect: {allow: true}}", `a case has a "destination"`},
		{"a_test.yaml", "{name: a, action: put, expect: {allow: true}}", `a case has a "transfer"`},
		{"a_test.yaml", "{name: a, action: get, transfer: {size: -1}, expect: {allow: true}}", `"-1"`},
		{"a_test.yaml", "{name: a, sandbox: {}, request: {}, expect: {allow: true}}", "this action is not taken in a sandbox"},
		{"a_test.yaml", "{name: a, action: snapshot, sandbox: {}, request: {}, expect: {allow: true}}", "a snapshot has no request of its own"},
		{"a_test.yaml", "{name: a, request: {}, usage: {memroy_bytes: 1}, expect: {allow: true}}", `unknown field "memroy_bytes"`},
		{"a_test.yaml", "{name: a, request: {}, usage: {containers: 1}, containers: 2, expect: {allow: true}}", "usage sets containers too"},
		{"a_test.yaml", "{name: a, request: {}, attestations: [{type: t}], expect: {allow: true}}", `an attestation needs a "type", and either`},
		{"a_test.yaml", "{name: a, request: {}, unverified: true, attestations: [{type: t, unread: true}], expect: {allow: true}}", "has no attestations"},
		{"a_test.yaml", "- name: a\n  requets: {}", `a_test.yaml:2: unknown setting "requets"; the settings here are action, attestations, containers, destination,`},
	} {
		_, err := Open(policytest.Folder(t, test.file, test.content))
		policytest.WantError(t, err, test.want)
	}
}

func TestACaseChecksEachThingThatItExpects(t *testing.T) {
	verdict := policies.Verdict{Profile: "default", Violations: []policies.Violation{{Rule: "b"}, {Rule: "a"}, {Rule: "a"}}, Warnings: []policies.Violation{{Rule: "w"}}}
	for expect, want := range map[string]string{
		"allow: no, rules: [b, a], warnings: [w], profile: default": "",
		"Allow: false, RULES: [a, b]":                               "",
		"allow: true":                                               "allow is false, expected true (denied by [a b])",
		"rules: [a]":                                                "rules are [a b], expected [a]",
		"warnings: []":                                              "warnings are [w], expected []",
		"asks: [q]":                                                 "asks are [], expected [q]",
		"profile: build":                                            "profile is default, expected build",
	} {
		cases, err := readCases(site.Files{"a_test.yaml": "{name: a, Request: {command: [ls]}, Expect: {" + expect + "}}"})
		if err != nil || !strings.Contains(string(cases[0].Request), `["ls"]`) {
			t.Fatal(cases, err)
		}
		if got := cases[0].Check(verdict); got.Detail != want || got.Passed != (want == "") {
			t.Errorf("%s: %+v", expect, got)
		}
	}
}

func TestEveryLayoutOfACaseFileIsRead(t *testing.T) {
	const one = "{name: a, request: {}, expect: {allow: true}}"
	for layout, want := range map[string]int{
		"@": 1, "[@, @]": 2, "@\n---\n[@]": 2, "cases: [@, @]": 2, "Cases: {a: [@], b: [@, @], c: []}": 3, "cases: {cases: [@], name: [@]}": 2,
	} {
		if cases, err := readCases(site.Files{"a_test.yaml": strings.ReplaceAll(layout, "@", one)}); err != nil || len(cases) != want {
			t.Errorf("%s: %d cases, %v", layout, len(cases), err)
		}
	}
}

func FuzzCases(f *testing.F) {
	f.Add("cases: {a: [{name: a, action: put, transfer: {path: a, entries: [{path: b, size: 1k}]}, usage: {containers: 1}, expect: {allow: true}}]}")
	f.Add("- {name: a, request: {command: [ls]}, attestations: [{type: t, predicate: {a: [1]}, time: 2027-01-01}], expect: {asks: []}}")
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := readCases(site.Files{"a_test.yaml": text})
		for _, c := range cases {
			if err == nil && (c.Name == "" || c.Request == nil && c.Sandbox == nil) {
				t.Errorf("an incomplete case was read: %+v", c)
			}
		}
	})
}

const noCurl = `package sallyport.site.no_curl

deny contains {"rule": "site.no_curl", "message": "curl is not allowed"} if "curl" in input.command.programs
`
