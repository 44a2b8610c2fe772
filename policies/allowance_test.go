package policies_test

import (
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

func TestQuotaTerms(t *testing.T) {
	revision := load(t, "data.yaml", "labels: {a=1: {memory: 1g, log_budget: 2m, uploads: digest}, b=1: {memory: 2g, log_budget: 1m, uploads: full}}")
	files, err := policies.Sources(revision.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	files[source.DataFile] = strings.NewReplacer(`"log_budget_bytes"`, `"x"`, `"uploads"`, `"y"`).Replace(files[source.DataFile])
	older, err := policies.Restore(withSources(t, files))
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		revision          *policies.Revision
		labels            map[string]string
		memory, logBudget int64
		uploads           string
	}{
		{revision, nil, 0, 4096 * mib, policies.UploadsFull},
		{older, nil, 0, 4096 * mib, policies.UploadsFull},
		{revision, map[string]string{"a": "1"}, 1024 * mib, 2 * mib, policies.UploadsDigest},
		{revision, map[string]string{"a": "1", "b": "1"}, 1024 * mib, mib, policies.UploadsFull},
	} {
		got, err := test.revision.Allowance(t.Context(), policies.Principal{Name: "coder", Labels: test.labels})
		if err != nil || got.MemoryBytes != test.memory || got.LogBudgetBytes != test.logBudget || got.Uploads != test.uploads {
			t.Errorf("%v: got %+v, %v", test.labels, got, err)
		}
	}
}

func TestStreamedStdinCountsAsTheTransferLimit(t *testing.T) {
	revision := load(t, "stdin.rego", `package sallyport.site.stdin

deny contains "request" if input.request.program.stdin_bytes == 268435456
deny contains "spec" if input.spec.program.stdin_bytes == 268435456
`)
	in := plainRun()
	in.Request.Program.StdinStreamed = true
	if verdict := decide(t, revision, in); len(verdict.Violations) != 2 {
		t.Errorf("got %+v", verdict)
	}
}
