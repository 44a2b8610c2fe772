//go:build interop

package policies

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"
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
	private, public := bundleKey(t)
	revision := load(t, variedSite()...)
	archive := saved(t, bundled(t, revision, private))
	stockOPA(t, "build", "--bundle", archive, "--verification-key", saved(t, public), "--signing-alg", "ES256",
		"--signing-key", saved(t, private), "--output", saved(t, nil))

	type answer struct {
		Profile  string  `json:"profile"`
		Decision Verdict `json:"decision"`
	}
	var inputs []*Input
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
	out := stockOPA(t, "eval", "--bundle", archive, "--input", saved(t, mustJSON(t, inputs)), "--format", "raw", `[{"profile": p, "decision": d} |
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

func TestInteropStockOPAReadsSiteDataAlike(t *testing.T) {
	out := stockOPA(t, "eval", "--data", folder(t, "data.yaml", siteScalars), "--format", "raw", "data.site")
	var want any
	if err := decodeJSON(bytes.NewReader(out), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, siteData(t, siteScalars)); diff != "" {
		t.Error(diff)
	}
}
