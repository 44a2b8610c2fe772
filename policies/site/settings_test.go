package site

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/util"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// siteScalars leaves out yes, no, on and off, which releases of OPA read differently.
const siteScalars = `
site:
  day: 2027-01-31
  moment: &moment 2027-01-31T10:00:00+01:00
  again: *moment
  spaced: 2027-1-3 10:00:00
  2027-02-01: key
  7: key
  nested: &nested {day: 2027-01-31, none: null}
  merged: {<<: *nested, day: 2027-02-28}
  list: [True, 0o17, 017, 0x1f, 1_000, 1e3, 1.10, 1.0, 12:30, 2027-01-31, ~, 0b11, +1, .5, 089, 1.2.3, 9007199254740993, "5", 200MiB, !!binary aGk=]
`

func TestBadDataIsRefusedWithFileAndLine(t *testing.T) {
	exception := func(members string) string {
		return "exceptions:\n- {reason: r, approver: a, " + members + "}"
	}
	for _, test := range []struct{ yaml, want string }{
		{"defaults:\n  celings: {}", `data.yaml:2: unknown setting "celings"; the settings here are budget, burst, ceilings,`},
		{"defaults:\n  rate: 1\n  rate: 2", `data.yaml:3: "rate" is set twice`},
		{"defaults:\n  rate: 1\n  Rate: 2", `data.yaml:3: "Rate" is set twice`},
		{"site:\n" + strings.Repeat("  a: 1\n", 50_000), `data.yaml:3: "a" is set twice`},
		{"defaults:\n  strict:\n" + strings.Repeat("    a: 1\n", 50_000), "data.yaml:3: the value is neither true nor false"},
		{"doors: {mcp: {}, MCP: {}}", `data.yaml:1: "MCP" is set twice`},
		{"defaults: {budget: {per: month}}", `data.yaml:1: "month" is not a period`},
		{"defaults: {budget: {per: 0}}", `data.yaml:1: "0" is not a period`},
		{"defaults: {budget: {per: 1500ms}}", `data.yaml:1: "1500ms" is not a period`},
		{"defaults: {budget: {per: 367d}}", `data.yaml:1: "367d" is not a period`},
		{"defaults: {budget: {runs: -1}}", `data.yaml:1: "-1" is too small`},
		{"defaults: {budget: {cpu_time: 60}}", `data.yaml:1: "60" is not a duration`},
		{"builds: [[make, ~]]", "data.yaml:1: expected one value"},
		{"modes:\n  network.none: warn\n  Policy.Input: warn", "data.yaml:3: the rule policy.input can never be relaxed"},
		{"defaults: {<<: }", `data.yaml:1: expected lines of "name: value"`},
		{"defaults: {null: 1}", `data.yaml:1: unknown setting "null"`},
		{"profiles:\n  a:\n    tmpsf: 1m", `data.yaml:3: unknown setting "tmpsf"; the settings here are collect, cpu_time, cpus, cut_output, disk, idle,`},
		{"defaults: &a {rate: 1}\nbase: {<<: *a}", `data.yaml:1: unknown setting "rate"`},
		{"site: {a: &a null}\ndefaults: {strict: *a}", "defaults.strict has no value"},
		{"site: {a: .nan}", `data.yaml: the data under "site" cannot be written as JSON`},
		{"labels:\n  a = b: {}\n  a=b: {}", `data.yaml:3: "a=b" is set twice`},
		{"principals:\n  a: {}\n  b c:\n    rate: 1", `data.yaml:3: "b c" is not a name`},
		{"base:\n  ttl: 1h\n  idle: soon", `data.yaml:3: "soon" is not a duration`},
		{"base:\n  ttl: 1h\n  idle: soon", `(under "idle")`},
		{"builds: [[]]", "data.yaml:1: expected one value"},
		{"defaults: {ceilings: {cpus: .}}", "too small"},
		{exception("rule: network.none, principal: p, expires: 2027-01-01, imgae: x"), `data.yaml:2: unknown setting "imgae"; the settings here are approver,`},
		{"defaults: [a]", `data.yaml:1: expected lines of "name: value"`},
		{"defaults: {egress: a.example}", "expected a list"},
		{"defaults: {containers: }", "data.yaml:1: defaults.containers has no value"},
		{"", "data.yaml: the file is empty"},
		{"# all gone\n---\n", "data.yaml: the file is empty"},
		{"defaults:", "data.yaml:1: defaults has no value"},
		{"commands:\n  deny:\n", "data.yaml:2: commands.deny has no value"},
		{"principals: {coder: ~}", "principals.coder has no value"},
		{"site:\n  blocked:\n", "data.yaml:2: site.blocked has no value"},
		{"site:\n  blocked:\n  - a\n  -\n", "data.yaml:4: site.blocked has no value"},
		{"site: {a: &a [*a]}", "*a is inside its own anchor"},
		{"defaults: {<<: [1]}", `data.yaml:1: expected lines of "name: value" here (under "defaults")`},
		{"defaults: {uploads: none}", "is not one of full, digest"},
		{"defaults: {log_budget: 4}", "is its unit missing?"},
		{"defaults: {containers: '1,000'}", "is not a count"},
		{"defaults: {rate: 0}", "is not a rate"},
		{"defaults: {rate: NaN}", "is not a rate"},
		{"defaults: {strict: maybe}", "neither true nor false"},
		{"defaults: {isolation: kata}", "is not one of container, gvisor, microvm"},
		{"defaults: {ceilings: {memory: 64}}", "is its unit missing?"},
		{"defaults: {ceilings: {memory: 9000t}}", "too large"},
		{"defaults: {ceilings: {timeout: 8}}", "is not a duration"},
		{"defaults: {ceilings: {cpus: 500m}}", "is not a number of CPUs"},
		{"defaults: {mounts: [data]}", "not an exact, absolute path"},
		{"defaults: {egress: ['*']}", "is not a host and port"},
		{"defaults: {egress: ['*example.org']}", "is not a host and port"},
		{"defaults: {egress: ['https://example.org']}", "is not a host and port"},
		{"defaults: {private_addresses: [10.0.0.0/33]}", "not an address or a range"},
		{"principals: {coder: {profiles: [hueg]}}", `the profile "hueg", which does not exist`},
		{"profiles: {a: {disk: 4096}}", "too small for this setting"},
		{"base: {root: true}", `unknown setting "root"`},
		{"labels: {team: {}}", "is not a label"},
		{"commands: {deny: [/usr/bin/curl]}", `such as "curl"`},
		{"modes: {network.non: warn}", `there is no rule "network.non"`},
		{"modes: {comand.deny_list: enforce}", `there is no rule "comand.deny_list"`},
		{"modes: {deny_list: enforce}", `there is no rule "deny_list"`},
		{"modes: {policy.error: off}", `there is no rule "policy.error"`},
		{"modes: {network.none: audit}", "is not one of enforce, warn, off"},
		{"modes: {Privileges.Privileged: warn}", "can never be relaxed"},
		{exception("rule: image.verified, principal: p, expires: 2027-01-01"), "data.yaml:2: the rule image.verified can never be relaxed"},
		{exception("rule: network.none, expires: 2027-01-01"), "data.yaml:2: the exception is unscoped"},
		{exception("rule: network.none, principal: '*', expires: 2027-01-01"), "no space or wildcard"},
		{exception("rule: network.none, principal: '', expires: 2027-01-01"), "expected one value"},
		{exception("rule: network.none, image: 'r.example/py:3', expires: 2027-01-01"), "a tag cannot be used"},
		{exception("rule: network.none, principal: p"), `has no "expires"`},
		{exception("rule: network.none, principal: p, expires: 9999-12-31"), "no exception may be endless"},
		{exception("rule: network.none, principal: p, expires: 01/02/2027"), "is not a time"},
		{"defaults: {secrets: ['*']}", "data.yaml:1: \"*\" is not a secret's name"},
		{"defaults: {egress: [{methods: [GET]}]}", `data.yaml:1: the entry has no "host"`},
		{"defaults: {egress: [{host: a.example, method: [GET]}]}", `unknown setting "method"`},
		{"defaults: {egress: [{host: a.example, methods: []}]}", "matches nothing"},
		{"labels: {a=1: {egress: [{host: a.example, paths: []}]}}", "matches nothing"},
		{"defaults: {egress: [{host: a.example, methods: ['GET, POST']}]}", "is not one HTTP method"},
		{"defaults: {egress: [{host: a.example, methods: [GET]}, {host: 'A.example:443'}]}", "the others would have no effect"},
		{"defaults: {egress: [{host: a.example}, {host: a.example, methods: [GET]}]}", "the others would have no effect"},
		{"defaults: {egress: [{host: a.example, paths: [a]}]}", "begin it with a slash"},
		{"defaults: {egress: [{host: a.example, paths: ['/a?b=c']}]}", "it has no query"},
		{"defaults: {egress: [{host: a.example, paths: ['/a**']}]}", "must be a whole segment"},
		{"defaults: {egress: [{host: a.example, paths: ['/a/%2e%2e/b']}]}", "no canonical path has"},
		{"defaults: {egress: [{host: a.example, paths: ['/100%']}]}", "write a percent sign"},
		{"defaults: {request_rules: []}", `unknown setting "request_rules"`},
		{"defaults: {rate: 1}\n---\ndefaults: {rate: 2}", "defaults.rate has another value"},
		{"defaults:\n\trate: 1", "data.yaml:2: found character that cannot start any token"},
		{"defaults:\n\trate: 1", "line 2 is indented with a tab"},
	} {
		_, err := Load(policytest.Folder(t, "data.yaml", test.yaml, "no_curl.rego", noCurl))
		policytest.WantError(t, err, test.want)
	}
}

func siteData(t *testing.T, text string) any {
	t.Helper()
	files, err := policies.Sources(load(t, "data.yaml", text).Bytes())
	var data struct{ Config struct{ Site any } }
	if err == nil {
		err = source.DecodeJSON(files[source.DataFile], &data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data.Config.Site
}

func TestSiteDataIsReadAsOPAReadsIt(t *testing.T) {
	const text = siteScalars + "  words: [yes, no, on, off]\n"
	var want map[string]any
	if err := util.Unmarshal([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want["site"], siteData(t, text)); diff != "" || want["site"].(map[string]any)["day"] != "2027-01-31" {
		t.Error(diff)
	}
}

func TestMergeKeys(t *testing.T) {
	merged := load(t, "data.yaml", `
principals:
  a: &a {rate: 1, burst: 2}
  b: &b {<<: *a, burst: 3}
  c: {<<: [*b, {rate: 9, strict: true}]}
site: {<<: *a}
`)
	plain := load(t, "data.yaml", `
principals: {a: {rate: 1, burst: 2}, b: {rate: 1, burst: 3}, c: {rate: 1, burst: 3, strict: true}}
site: {rate: 1, burst: 2}
`)
	if merged.Digest() != plain.Digest() {
		t.Error("merge keys give another revision")
	}
}

func TestAnAliasBombIsRefused(t *testing.T) {
	for _, level := range []string{"[*l%d, *l%[1]d, *l%[1]d]", "{<<: [*l%d, *l%[1]d, *l%[1]d]}"} {
		text := "site:\n  l0: &l0 {a: b}\n"
		for i := range 40 {
			text += fmt.Sprintf("  l%d: &l%[1]d ", i+1) + fmt.Sprintf(level, i) + "\n"
		}
		_, err := Load(policytest.Folder(t, "data.yaml", text))
		policytest.WantError(t, err, "aliases add more than 4 MiB")
	}
}

func TestAliasesAreBoundedByBytesAlone(t *testing.T) {
	repeated := func(value string, times int) string {
		return "site:\n  a: &a " + value + "\n  b: [" + strings.Repeat("*a, ", times) + "]\n"
	}
	_, err := Load(policytest.Folder(t, "data.yaml", repeated(strings.Repeat("x", mib), 5)))
	policytest.WantError(t, err, "data.yaml:3: aliases add more than 4 MiB")
	// The YAML library would refuse this one, in which over 99% of the nodes come from aliases.
	load(t, "data.yaml", repeated("["+strings.Repeat("x, ", 200)+"]", 300))
}

func TestOwnKeysWinOverMergedOnesWhateverTheyLookLike(t *testing.T) {
	merged := load(t, "data.yaml", "principals: {1001: {rate: 1}, null: {rate: 2}, <<: {1001: {rate: 9}, null: {rate: 9}}}")
	if merged.Digest() != load(t, "data.yaml", `principals: {"1001": {rate: 1}, "null": {rate: 2}}`).Digest() {
		t.Error("a merged key won")
	}
}

func TestAWideMappingIsReadInLinearTime(t *testing.T) {
	var text strings.Builder
	text.WriteString("site:\n")
	for i := range 200_000 {
		fmt.Fprintf(&text, "  k%06d: 1\n", i)
	}
	// Comparing each key with every other would take minutes.
	start := time.Now()
	if _, err := (Files{"data.yaml": text.String()}).settings(nil); err != nil || time.Since(start) > time.Minute {
		t.Errorf("got %v after %v", err, time.Since(start))
	}
}

func FuzzSettings(f *testing.F) {
	varied, err := os.ReadFile("../testdata/varied/data.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(varied))
	f.Add("labels: {a=1: &a {rate: 1}, b=1: {<<: [*a, {burst: 2}], strict: true}}")
	f.Add("profiles: {a: &a {memory: 1g}, b: *a}\nbuilds: [make, [go, vet]]\ndoors: {mcp: {profile: a}}\nsite: {when: 2027-01-01, 1: {2: 3}}")
	builtin, err := policies.BuiltinRules()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if data, err := (Files{"data.yaml": text}).settings(builtin); err == nil && !json.Valid([]byte(data)) {
			t.Errorf("not JSON: %s", data)
		}
	})
}

func TestEachBuiltinRuleIsWhereDataFilesLookForIt(t *testing.T) {
	files, err := policies.BuiltinRules()
	if err != nil {
		t.Fatal(err)
	}
	for file, text := range files {
		if parts := strings.Split(ast.MustParseModule(text).Package.Path.String(), "."); len(parts) == 5 {
			if ids := (knownRules{file: ""}).builtinIDs(); !slices.Contains(ids, parts[3]+"."+parts[4]) {
				t.Errorf("%s: got %v", file, ids)
			}
		}
	}
}

func TestGoAndRegoAgreeOnWhatIsNeverRelaxed(t *testing.T) {
	files, err := policies.BuiltinRules()
	if err != nil {
		t.Fatal(err)
	}
	results, err := rego.New(rego.Compiler(ast.MustCompileModules(files)), rego.Query(`concat(" ", data.sallyport.never_relaxed)`)).Eval(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Join(neverRelaxed(), " "), results[0].Expressions[0].Value); diff != "" {
		t.Error(diff)
	}
}

// An exception's id is in the log, so the one derived from the same content must never change.
func TestAnExceptionsDerivedIDIsStable(t *testing.T) {
	files, err := policies.Sources(load(t, "a.yaml", "exceptions: [{rule: Limits.PIDs, principal: 12, reason: ' \u00e9 \"x\" <a> ', approver: 5, expires: 2027-01-01}]").Bytes())
	if err != nil || !strings.Contains(files[source.DataFile], `"id": "exception-ccfb52228919"`) {
		t.Errorf("got %s, %v", files[source.DataFile], err)
	}
}

// everySetting has each key of a data file. The fixed keys are between < and >, and the others are names.
const everySetting = `
<profiles>:
  Big: {<memory>: 1g, <swap>: 0, <cpus>: 1.5, <pids>: "9", <cpu_time>: 2s, <timeout>: 1 min, <open_files>: 8, <tmpfs>: 4k, <tmpfs_exec>: no, <ttl>: 1h}
  empty: {}
<base>: {<ttl>: 2h, <idle>: 0, <isolation>: GVisor, <output>: 1, <collect>: 2k, <transfer>: 3m}
<doors>: {MCP: {<profile>: Big, <ttl>: 1d, <idle>: 5s}}
<defaults>: &terms {<rate>: 0.5/s, <burst>: 2, <containers>: 0, <ceilings>: {<memory>: 2g, <ttl>: 3h}, <strict>: false, <egress>: []}
<labels>: {Team = ML: {<<: *terms, rate: 7, <ceilings>: {<pids>: 3}}}
<principals>:
  Rate: {<profile>: Big, <profiles>: [Big, " empty "], <memory>: 6m, <log_budget>: 1k, <uploads>: Digest, <isolation>: microvm}
  rate: {<mounts>: [/srv//In/], <egress>: [A.example., "[::1]:80"], <private_addresses>: [10.1.2.3/16, 10.0.0.1], <ceilings>: {}}
<modes>: {Network.None: Warn, image.verified: enforce}
<exceptions>:
- {<id>: SEC-1, <rule>: Limits.PIDs, <principal>: Rate, <reason>: " why ", <approver>: 5, <expires>: 2027-01-01 10:00}
- {<rule>: network.none, <image>: r.example/py, <reason>: r, <approver>: a, <expires>: 2027-01-01}
<builds>: [npm  run build, [go, " vet", 1]]
<commands>: {<allow>: [ls], <deny>: []}
<attestations>: {<builders>: [https://ci.example], <max_age>: 9d}
<accept_unenforced>: [PIDs]
<site>: {Rate: 1, rate: {Memory: [~, {}, []]}}
`

func TestFixedKeysMayHaveAnyLetterCaseAndNamesKeepTheirs(t *testing.T) {
	spelled := func(spell func(string) string) *policies.Revision {
		text := regexp.MustCompile(`<\w+>`).ReplaceAllStringFunc(everySetting, func(key string) string { return spell(strings.Trim(key, "<>")) })
		return load(t, "data.yaml", text)
	}
	lower, upper := spelled(strings.ToLower), spelled(strings.ToUpper)
	if lower.Digest() != upper.Digest() {
		t.Error("keys in upper case give another revision")
	}
	files, err := policies.Sources(upper.Bytes())
	for _, name := range []string{`"Big": {`, `"Team=ML": {`, `"Rate": {`, `"rate": {`, `"Rate": 1`, `"Memory": [`} {
		if err != nil || !strings.Contains(files[source.DataFile], name) {
			t.Errorf("the data lacks %s: %v", name, err)
		}
	}
}
