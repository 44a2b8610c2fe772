package site

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// ownData has data in each place that stock OPA reads alike.
func ownData() []string {
	return []string{
		"lib/data.json", `{"doors": ["mcp"], "face": "\ud83d\ude00", "big": 123456789012345678901234567890, "exceptions": ["CVE-1"]}`,
		"lib/more/data.yml", "limit: 3\n",
		"my list/data.yaml", "[a, {b: null}]\n",
		"config/data.yaml", "site: {a: 1}\n",
		"config/site/teams/data.yaml", "[red]\n",
	}
}

func dataOf(t *testing.T, revision *policies.Revision) (data map[string]any) {
	t.Helper()
	files, err := policies.Sources(revision.Bytes())
	if err == nil {
		err = source.DecodeJSON(files[source.DataFile], &data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// siteFindings returns the findings of a site's rules about a request at the MCP door.
func siteFindings(t *testing.T, revision *policies.Revision) (found []string) {
	t.Helper()
	verdict, err := revision.Evaluate(t.Context(), &policies.Input{Door: "mcp", Host: policies.Host{Isolation: "container"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range verdict.Violations {
		if strings.HasPrefix(v.Rule, "site.") || v.Rule == policies.RuleError {
			found = append(found, v.Rule+": "+v.Message)
		}
	}
	return found
}

func TestHelpersAndDataSurviveEveryWayThatAPolicyTravels(t *testing.T) {
	dir := policytest.Folder(t, append(ownData(),
		"util.rego", "package acme.util\n\nclosed(door) if door in data.lib.doors\n\nunused(x) := x\n",
		"doors.rego", `package sallyport.site.doors

import data.acme.util

deny contains {"msg": sprintf("%v", [[data.lib.more.limit, data["my list"][0], data.config.site.teams]])} if util.closed(input.door)
`)...)
	check := func(revision *policies.Revision, err error) *policies.Revision {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]string{`site.doors: [3, "a", ["red"]]`}, siteFindings(t, revision)); diff != "" || len(revision.Warnings()) > 0 {
			t.Error(diff, revision.Warnings())
		}
		return revision
	}
	loaded := check(Load(dir))
	check(policies.Restore(loaded.Bytes()))
	files, err := Read(dir)
	if err != nil || check(LoadFiles(files.WithoutTests())).Digest() != loaded.Digest() {
		t.Errorf("an author's candidate is another revision: %v", err)
	}
	private, public, err := NewBundleKey()
	if err != nil {
		t.Fatal(err)
	}
	archive, err := Bundle(loaded, 1, private)
	if err != nil {
		t.Fatal(err)
	}
	bundled := check(LoadBundle(filepath.Join(policytest.Folder(t, "b", string(archive)), "b"), public))
	if diff := cmp.Diff(dataOf(t, loaded), dataOf(t, bundled)); diff != "" {
		t.Error(diff)
	}
}

func TestDataCannotReachRulesOrSettingsUnchecked(t *testing.T) {
	for _, test := range [][]string{
		{"sallyport/data.json: data.sallyport holds rules alone", "sallyport/data.json", `{"decision": {"allow": true}}`},
		{"data.sallyport holds rules alone", "sallyport/site/a/data.yaml", "deny: []"},
		{"config/modes/data.yaml:1: the rule image.verified can never be relaxed", "config/modes/data.yaml", "image.verified: warn"},
		{`unknown setting "site_reads"`, "config/site_reads/data.json", "{}"},
		{"teams/data.yaml: this holds settings", "teams/data.yaml", "principals: {coder: {rate: 1}}"},
		{"rename it to settings.json", "a/b/data.json", `{"Modes": {"site.gone": "warn"}}`},
		{"config/site/data.yaml: this holds settings", "config/site/data.yaml", "defaults: {strict: true}"},
		{"teams/data.yaml:3: a data file has one document", "teams/data.yaml", "base: {}\n---\nbase: {}"},
		{"lib/data.json:2: this is not JSON", "lib/data.json", "{}\n{}"},
		{"lib/data.json:1: this is not JSON", "lib/data.json", ""},
		{"lib/data.yaml: the file is empty", "lib/data.yaml", ""},
		{"lib/data.yaml:1: a has no value", "lib/data.yaml", "a:"},
		{"nests deeper than 32", "lib/data.json", strings.Repeat("[", 33) + strings.Repeat("]", 33)},
		{"data.lib.a has another value", "lib/data.json", `{"a": 1}`, "lib/a/data.json", `{"b": 1}`},
		{"data.exceptions has another value", "exceptions/data.json", "1", "exceptions/data.yaml", "2"},
		{"conflicting rule for data path lib/a", "lib/data.json", `{"a": 1}`, "lib.rego", "package lib\n\na := 2"},
	} {
		_, err := Load(policytest.Folder(t, test[1:]...))
		policytest.WantError(t, err, test[0])
	}
}

func TestDeletingAnyRuleStillLoads(t *testing.T) {
	rules := []string{
		`deny contains "a" if util.closed(input.door)`,
		`deny contains f if some f in data.library.deny`,
		`ask contains {"rule": "acme.own", "msg": "c"} if _big`,
	}
	for gone := range len(rules) + 1 {
		files := []string{
			"lib/data.json", `{"doors": ["mcp"]}`,
			"util.rego", "package util\n\nclosed(door) if door in data.lib.doors\n\nstale if data.deleted.with_its_rule\n",
			"library.rego", "package library\n\ndeny contains \"b\"\n",
			"data.yaml", "modes: {site.mine: enforce, acme.own: warn}\nexceptions: [{rule: site.mine, principal: p, reason: r, approver: a, expires: 2027-01-01}]",
		}
		var want []string
		if gone < len(rules) {
			files = append(files, "mine.rego", "package sallyport.site.mine\n\nimport data.util\nimport input.usage as used\n\n_big if used.containers > 1\n"+
				strings.Join(slices.Delete(slices.Clone(rules), gone, gone+1), "\n"))
			want = [][]string{{"site.mine: b"}, {"site.mine: a"}, {"site.mine: a", "site.mine: b"}}[gone]
		}
		if diff := cmp.Diff(want, siteFindings(t, load(t, files...))); diff != "" {
			t.Errorf("without rule %d: %s", gone, diff)
		}
	}
}

func TestAnImportThatIsUsedAnywhereIsKept(t *testing.T) {
	load(t, "lib/data.yaml", "name: a", "util.rego", "package util\n\nsame(x) := x\n", "a.rego", `package a

import data.lib as in_head
import data.lib as in_else
import data.lib as in_every
import data.lib as in_with
import data.lib as in_template
import data.util.same

head[in_head.name].b := 1
other := 1 if input.door else := in_else.name
all_of if every x in ["a"] { x == in_every.name }
replaced if other with input.door as in_with.name
text := $"{in_template.name}"
called := same(1)
`)
}

func TestWhatHasNoEffectIsWarnedOf(t *testing.T) {
	got := load(t,
		"main.rego", "package main\n\ndeny contains \"x\"\nviolation contains 1\nnames contains 1\nask(x) := x\n",
		"mine.rego", "package sallyport.site.mine\n\ndenny contains \"x\"\ndefault allow := false\nblock if input.door\nlimit := 1\n_own if input.door\nf(x) := x\ntest_a if limit == 1\n",
		"teams/data.yaml", "principals: {coder: {celings: {}}}",
		"modes.yaml", "modes: {site.no_crul: warn, site.mine: warn, network.none: warn}",
	).Warnings()
	want := []string{
		"main.rego:3: data.main.deny is never evaluated", "main.rego:4: data.main.violation is never",
		"mine.rego:3: data.sallyport.site.mine.denny is never", "mine.rego:4: data.sallyport.site.mine.allow", "mine.rego:5: data.sallyport.site.mine.block",
		`there is no rule "site.no_crul"`, "no rule reads the data under teams/",
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestTheChecksFollowIntoHelperPackages(t *testing.T) {
	const util = `package util

starts(command, name) if name in command.programs
scans := input.image.attestations
over(a, b) if a > b
finding(text) := {"mesage": text}
named[name] := {"limit": 1} if some name in ["a"]
deny contains "unused" if input.command.calls
`
	rule := func(name, text string) []string {
		return []string{name + ".rego", "package sallyport.site." + name + "\n\n" + text}
	}
	shared := []string{"util.rego", util, "lib/data.yaml", "most: 200MiB"}
	revision := load(t, slices.Concat(shared,
		rule("a", `deny contains "x" if data.util.starts(input.command, "nc")`),
		rule("b", `ask contains "x" if data.util.scans[_].predicate.bad`),
		rule("c", `deny contains name if { some name, _ in data.util.named }`))...)
	want := map[string]any{"a": []any{"command"}, "b": []any{"attestations", "predicates"}}
	if diff := cmp.Diff(want, dataOf(t, revision)["config"].(map[string]any)["site_reads"]); diff != "" || !revision.ReadsAttestations() {
		t.Error(diff)
	}
	_, err := Load(policytest.Folder(t, slices.Concat(shared, rule("a", `deny contains data.util.finding("x") if data.util.over(input.usage.memory_bytes, data.lib.most)`))...))
	policytest.WantError(t, err, `util.rego:5: the string data.lib.most, which is "200MiB", is compared with a number`)
	policytest.WantError(t, err, `util.rego:6: a finding has no member "mesage"`)
}

func TestAComputedFindingWithAnUnknownMemberDenies(t *testing.T) {
	revision := load(t, "data.yaml", "modes: {site.a: warn}", "a.rego", "package sallyport.site.a\n\nask contains {input.door: \"x\"}")
	want := []string{`policy.error: a finding of site.a has the unknown members ["mcp"], so the request is denied`}
	if diff := cmp.Diff(want, siteFindings(t, revision)); diff != "" {
		t.Error(diff)
	}
}

func FuzzDataFile(f *testing.F) {
	for file := range slices.Chunk(ownData(), 2) {
		f.Add(file[0], file[1])
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		encoded, err := (Files{name: text}).settings(nil)
		var data map[string]json.RawMessage
		if err == nil && (json.Unmarshal([]byte(encoded), &data) != nil || data["config"] == nil || data["sallyport"] != nil) {
			t.Errorf("got %s", encoded)
		}
	})
}
