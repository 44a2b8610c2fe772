//go:build interop

package policies_test

import (
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/site"
)

func stockOPA(t *testing.T, args ...string) []byte {
	t.Helper()
	command := exec.CommandContext(t.Context(), "opa", args...)
	command.Stderr = t.Output()
	out, err := command.Output()
	if err != nil {
		t.Fatalf("opa %v: %v\n%s", args, err, out)
	}
	return out
}

func TestInteropStockOPAGivesTheSameDecisionsFromABundle(t *testing.T) {
	private, public, err := site.NewBundleKey()
	if err != nil {
		t.Fatal(err)
	}
	revision := load(t, variedSite(t)...)
	bundle, err := site.Bundle(revision, 7, private)
	if err != nil {
		t.Fatal(err)
	}
	archive := saved(t, bundle)
	stockOPA(t, "build", "--bundle", archive, "--verification-key", saved(t, public), "--signing-alg", "ES256",
		"--signing-key", saved(t, private), "--output", saved(t, nil))

	type answer struct {
		Profile  string           `json:"profile"`
		Decision policies.Verdict `json:"decision"`
	}
	var inputs []*policies.Input
	var want []answer
	allowed := 0
	random := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		in := variedInput(random)
		verdict := decide(t, revision, in)
		inputs, want = append(inputs, in), append(want, answer{in.Profile, verdict})
		if verdict.Allow {
			allowed++
		}
	}
	if allowed < 60 || allowed > 240 {
		t.Fatalf("%d of 300 are allowed, which is too one-sided to show agreement", allowed)
	}
	out := stockOPA(t, "eval", "--bundle", archive, "--input", saved(t, policytest.JSON(t, inputs)), "--format", "raw", `[{"profile": p, "decision": d} |
		some one in input
		p := data.sallyport.profile.name with input as one
		d := data.sallyport.decision with input as one]`)
	var got []answer
	if err := json.Unmarshal(out, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestInteropStockOPAPassesThePacksTests(t *testing.T) {
	stockOPA(t, "check", "--strict", "--schema", "input.schema.json", "pack")
	stockOPA(t, "test", "--coverage", "--threshold", "100", "--timeout", "1m", "pack")
}

func saved(t *testing.T, content []byte) string {
	return filepath.Join(policytest.Folder(t, "file", string(content)), "file")
}
