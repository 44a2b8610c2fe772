package policies

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/open-policy-agent/opa/v1/util"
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

func siteData(t *testing.T, text string) any {
	t.Helper()
	files, err := Sources(load(t, "data.yaml", text).Bytes())
	var data struct{ Config struct{ Site any } }
	if err == nil {
		err = decodeJSON(strings.NewReader(files[dataFile]), &data)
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
		_, err := Load(folder(t, "data.yaml", text))
		wantError(t, err, "aliases add more than 4 MiB")
	}
}

func TestAliasesAreBoundedByBytesAlone(t *testing.T) {
	repeated := func(value string, times int) string {
		return "site:\n  a: &a " + value + "\n  b: [" + strings.Repeat("*a, ", times) + "]\n"
	}
	_, err := Load(folder(t, "data.yaml", repeated(strings.Repeat("x", mib), 5)))
	wantError(t, err, "data.yaml:3: aliases add more than 4 MiB")
	// The YAML library would refuse this one, in which over 99% of the nodes come from aliases.
	load(t, "data.yaml", repeated("["+strings.Repeat("x, ", 200)+"]", 300))
}

func TestOwnKeysWinOverMergedOnesWhateverTheyLookLike(t *testing.T) {
	merged := load(t, "data.yaml", "principals: {1001: {rate: 1}, null: {rate: 2}, <<: {1001: {rate: 9}, null: {rate: 9}}}")
	if merged.Digest() != load(t, "data.yaml", `principals: {"1001": {rate: 1}, "null": {rate: 2}}`).Digest() {
		t.Error("a merged key won")
	}
}

const comparedData = `
site: {most: 200MiB, five: "5", number: 5, day: 2027-01-31, each: {a: 5, coder: 1g}, ports: ["443"], mixed: [443, any], open: unlimited}
`

func TestComparingANumberWithAStringIsACompileError(t *testing.T) {
	const text, number = "units.parse_bytes", "is compared with a string"
	bad := [][2]string{
		{`input.transfer.size_bytes > data.config.site.most`, `the string data.config.site.most, which is "200MiB", is compared with a number`},
		{`data.config.site.five <= input.usage.containers`, text},
		{`{ bytes := sum([f.size_bytes | some f in input.spec.program.files]); bytes > data.config.site.most }`, text},
		{`count(input.spec.program.files) > _most`, text},
		{`_over(input.usage.containers, data.config.site.five)`, text},
		{`input.usage.memory_bytes > data.config.site.each[input.principal.name]`, text},
		{`input.usage.memory_bytes > object.get(data.config.site, ["each", input.principal.name], 0)`, text},
		{`input.usage.memory_bytes >= "1GiB"`, text},
		{`input.image.attestations[0].predicate.score > data.config.site.five`, text},
		{`input.usage.containers == data.config.site.five`, text},
		{`input.connection.port in data.config.site.ports`, text},
		{`input.principal.labels.level > data.config.site.number`, number},
	}
	rules := "package sallyport.site.mine\n"
	for _, test := range bad {
		rules += `deny contains "x" if ` + test[0] + "\n"
	}
	_, err := Load(folder(t, "data.yaml", comparedData, "mine.rego", rules+"_most := data.config.site.most\n_over(a, b) if a > b\n"))
	problems := map[string]string{}
	for line := range strings.Lines(fmt.Sprint(err)) {
		at, problem, _ := strings.Cut(line, ": ")
		problems[at] = problem
	}
	for i, test := range bad {
		line := i + 2
		if strings.HasPrefix(test[0], "_over") {
			line = len(bad) + 3
		}
		if got := problems[fmt.Sprint("mine.rego:", line)]; !strings.Contains(got, test[1]) {
			t.Errorf("%s: want %q, got %q", test[0], test[1], got)
		}
	}
}

func TestSoundComparisonsCompile(t *testing.T) {
	revision := load(t, "data.yaml", comparedData, "mine.rego", `package sallyport.site.mine

deny contains "large" if input.transfer.size_bytes > units.parse_bytes(data.config.site.most)
deny contains "late" if input.time > data.config.site.day
deny contains "many" if input.usage.containers > to_number(data.config.site.five)
deny contains "many" if _over(input.usage.containers, data.config.site.number)
deny contains "late" if _over(input.time, data.config.site.day)
deny contains "port" if input.connection.port in data.config.site.mixed
deny contains "marker" if data.config.site.number == "unlimited"
deny contains "old" if input.image.attestations[0].predicate.day < data.config.site.day

_over(a, b) if a > b
`)
	in := plainRun()
	in.Time, in.Transfer = "2027-02-01T00:00:00Z", &Transfer{SizeBytes: 201 * mib}
	want := []Violation{{Rule: "site.mine", Message: "large"}, {Rule: "site.mine", Message: "late"}}
	if diff := cmp.Diff(want, decide(t, revision, in).Violations); diff != "" {
		t.Error(diff)
	}
}

func TestTheStricterLabelWins(t *testing.T) {
	const (
		loose = "{rate: 9, burst: 9, containers: 9, ceilings: {memory: 1g}, strict: false, isolation: container, profiles: ['*'], egress: ['*.example.org', b.example]}"
		tight = "{rate: 0.5, burst: 2, containers: 0, ceilings: {memory: 32m}, strict: true, isolation: gvisor, profiles: [standard], egress: [a.example.org]}"
	)
	revision := load(t, "data.yaml", fmt.Sprintf("labels: {a=1: %s, b=1: %s, c=1: %[1]s}", loose, tight))
	allowance := func(labels map[string]string) Allowance {
		got, err := revision.Allowance(t.Context(), Principal{Name: "coder", Labels: labels})
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	want := allowance(map[string]string{"b": "1"})
	for _, other := range []string{"a", "c"} {
		if diff := cmp.Diff(want, allowance(map[string]string{"b": "1", other: "1"})); diff != "" {
			t.Errorf("with the label %s: %s", other, diff)
		}
	}
}

func TestTheDefaultTierIsTheLeastUnlessDataLowersIt(t *testing.T) {
	for data, allowed := range map[string]bool{
		"{}": false,
		"principals: {other: {isolation: container}}":                   false,
		"profiles: {build: {isolation: container}}":                     false,
		"{defaults: {isolation: container}, base: {isolation: gvisor}}": false,
		"defaults: {isolation: container}":                              true,
		"profiles: {default: {isolation: container}}":                   true,
	} {
		revision, in := load(t, "data.yaml", data), plainRun()
		in.Host.Isolation = "gvisor"
		if !decide(t, revision, in).Allow || in.Spec.Container.Isolation != "gvisor" {
			t.Errorf("%s: a request that names no tier gets %s", data, in.Spec.Container.Isolation)
		}
		in.Request.Container.Isolation = new("container")
		verdict := decide(t, revision, in)
		if verdict.Allow != allowed || !allowed && !cmp.Equal(RuleIDs(verdict.Violations), []string{"isolation.least_tier"}) {
			t.Errorf("%s: %+v", data, verdict)
		}
	}
}
