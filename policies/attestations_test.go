package policies_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const noCriticals = `package sallyport.site.scan

deny contains "critical" if {
	some attestation in input.image.attestations
	some finding in attestation.predicate.findings
	finding.severity == "CRITICAL"
}
`

// scanAttestation is a vulnerability report of about size bytes, whose last finding has that severity.
func scanAttestation(size int, severity string) policies.Attestation {
	text := []byte(`{"findings":[`)
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, `{"id":"CVE-2026-%d","package":"lib%d","version":"1.2.3","severity":"LOW","score":3.1,"title":"%s"},`, i, i%300, strings.Repeat("text ", 30))
	}
	text = fmt.Appendf(text, `{"severity":%q}]}`, severity)
	return policies.Attestation{PredicateType: "scan", Predicate: json.RawMessage(text), PredicateSHA256: fmt.Sprintf("%x", sha256.Sum256(text)), PredicateBytes: int64(len(text))}
}

func attestedRun(attestations ...policies.Attestation) *policies.Input {
	in := plainRun()
	in.Image.Attestations = attestations
	return in
}

func TestALargePredicateIsConvertedOnce(t *testing.T) {
	revision := load(t, "scan.rego", noCriticals)
	clean, critical := scanAttestation(mib, "LOW"), scanAttestation(mib, "CRITICAL")
	for range 2 {
		if !decide(t, revision, attestedRun(clean)).Allow || decide(t, revision, attestedRun(critical)).Allow {
			t.Error("the verdicts do not follow the reports")
		}
	}
	// A site's rule is evaluated at every decision, so this one reads little, and leaves only the conversion to count.
	counting := load(t, "count.rego", "package sallyport.site.size\n\ndeny contains \"empty\" if count(input.image.attestations[0].predicate.findings) == 0\n")
	if allocations := testing.AllocsPerRun(3, func() { decide(t, counting, attestedRun(clean)) }); allocations > 5000 {
		t.Errorf("a later decision makes %v allocations", allocations)
	}
	plain := load(t)
	if !decide(t, plain, attestedRun(critical)).Allow || len(plain.ConvertedSizes()) > 0 {
		t.Error("a policy that does not refer to attestations converted them")
	}
	critical.Predicate = nil
	_, err := revision.Evaluate(t.Context(), attestedRun(critical))
	policytest.WantError(t, err, "the input lacks the predicate")
}

func TestConvertedPredicatesAreBounded(t *testing.T) {
	revision := load(t, "scan.rego", noCriticals)
	decide(t, revision, attestedRun(scanAttestation(0, "small")))
	for i := range 10 {
		large := scanAttestation(0, fmt.Sprint(i))
		large.PredicateBytes = policies.MaxConvertedBytes / 3
		decide(t, revision, attestedRun(large))
	}
	if sizes := revision.ConvertedSizes(); len(sizes) != 3 || sizes[0] > 100 {
		t.Errorf("lists of %v bytes are kept; want three, with the small one", sizes)
	}
}

func TestASiteRuleThatReadsIncompleteInputDenies(t *testing.T) {
	const each = `deny contains "x" if { some a in input.image.attestations; `
	rules := map[string]string{
		"predicate_direct":  each + `a.predicate.critical > 0 }`,
		"predicate_get":     each + `object.get(a, ["predicate", "critical"], 0) > 0 }`,
		"predicate_pattern": each + `{"predicate": {"critical": 1}} == object.filter(a, ["predicate"]) }`,
		"predicate_key":     each + `some name; a[name].critical > 0 }`,
		"predicate_call":    each + "_bad(a) }\n_bad(a) if a.predicate.critical > 0",
		"predicate_literal": each + `b := {"a": a}; b.a.predicate.critical > 0 }`,
		"predicate_set":     "deny contains \"x\" if { _all[a]; a.predicate.critical > 0 }\n_all contains a if some a in input.image.attestations",
		"predicate_every":   `deny contains "x" if { every a in input.image.attestations { a.predicate.critical > 0 }; input.door == "" }`,
		"predicate_walk":    `deny contains "x" if { walk(input.image, [_, "CRITICAL"]) }`,
		"predicate_with":    "deny contains \"x\" if _bad with input.door as json.marshal(input.image)\n_bad if contains(input.door, \"CRITICAL\")",
		"predicate_other":   `deny contains "x" if count(data.sallyport.site.predicate_direct.deny) > 0`,
		"list_type":         each + `a.predicate_type == "quarantine" }`,
		"list_call":         each + "_bad(a) }\n_bad(a) if a.signer.key == \"old\"",
		"list_count":        `deny contains "x" if count([a | some a in input.image.attestations; a.predicate_type == "scan"]) == 0`,
		"neither_image":     `deny contains "x" if { image := input.image; object.get(image, "repository", "") == "" }`,
	}
	var files []string
	for name, rule := range rules {
		files = append(files, name+".rego", fmt.Sprintf("package sallyport.site.%s\n\n%s\n", name, rule))
	}
	revision := load(t, append(files, "data.yaml", "modes: {site.predicate_walk: warn}")...)
	unfetched, old := attestedRun(scanAttestation(0, "LOW")), attestedRun()
	unfetched.Image.UnreadAttestations = 1
	if err := json.Unmarshal([]byte(`[{"predicate_type": "scan", "predicate": null}]`), &old.Image.Attestations); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		in      *policies.Input
		denying string
	}{
		{attestedRun(scanAttestation(0, "LOW")), ""},
		{attestedRun(policies.Attestation{PredicateType: "scan", Unread: true}), "predicate"},
		{old, "predicate"},
		{unfetched, "predicate list"},
	} {
		verdict := decide(t, revision, test.in)
		got, want := map[string]bool{}, map[string]bool{}
		for _, id := range policies.RuleIDs(append(verdict.Violations, verdict.Warnings...)) {
			got[id] = true
		}
		for name := range rules {
			if kind, _, _ := strings.Cut(name, "_"); strings.Contains(test.denying, kind) {
				want["site."+name] = true
			}
		}
		if diff := cmp.Diff(want, got); diff != "" || len(want) > 0 && len(verdict.Warnings) != 1 {
			t.Errorf("%+v, with %d warnings: %s", test.in.Image, len(verdict.Warnings), diff)
		}
	}
	if unfetched.Image.Attestations[0].Unread = true; !decide(t, load(t), unfetched).Allow {
		t.Error("the built-in rules deny for an attestation that they do not read")
	}
}

func TestTracingGivesUpSafelyOnExponentialRules(t *testing.T) {
	rule := "package sallyport.site.deep\n\nf0(x) := x\n"
	for i := range 40 {
		rule += fmt.Sprintf("f%d(x) := object.get(f%d(x), \"k%[1]d\", f%[2]d(x))\n", i+1, i)
	}
	files, err := policies.Sources(load(t, "deep.rego", rule+"deny contains \"x\" if f40(input.image.attestations[0]).predicate.bad\n").Bytes())
	if err != nil || !strings.Contains(files[source.DataFile], `"predicates"`) {
		t.Errorf("the rule is not taken to read predicates: %v", err)
	}
}
