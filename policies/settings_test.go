package policies_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/site"
)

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
	_, err := site.Load(policytest.Folder(t, "data.yaml", comparedData, "mine.rego", rules+"_most := data.config.site.most\n_over(a, b) if a > b\n"))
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
	in.Time, in.Transfer = "2027-02-01T00:00:00Z", &policies.Transfer{SizeBytes: 201 * mib}
	want := []policies.Violation{{Rule: "site.mine", Message: "large"}, {Rule: "site.mine", Message: "late"}}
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
	allowance := func(labels map[string]string) policies.Allowance {
		got, err := revision.Allowance(t.Context(), policies.Principal{Name: "coder", Labels: labels})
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
		if verdict.Allow != allowed || !allowed && !cmp.Equal(policies.RuleIDs(verdict.Violations), []string{"isolation.least_tier"}) {
			t.Errorf("%s: %+v", data, verdict)
		}
	}
}
