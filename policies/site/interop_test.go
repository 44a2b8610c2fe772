//go:build interop

package site

import (
	"os/exec"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

func TestInteropStockOPAReadsSiteDataAlike(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "opa", "eval", "--data", policytest.Folder(t, "data.yaml", siteScalars), "--format", "raw", "data.site").Output()
	if err != nil {
		t.Fatalf("opa eval: %v\n%s", err, out)
	}
	var want any
	if err := source.DecodeJSON(string(out), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, siteData(t, siteScalars)); diff != "" {
		t.Error(diff)
	}
}

func TestInteropStockOPAPutsDataFilesInTheSamePlaces(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "opa", "eval", "--data", policytest.Folder(t, ownData()...), "--format", "raw", "data").Output()
	if err != nil {
		t.Fatalf("opa eval: %v\n%s", err, out)
	}
	var want map[string]any
	if err := source.DecodeJSON(string(out), &want); err != nil {
		t.Fatal(err)
	}
	got := dataOf(t, load(t, ownData()...))
	got["config"] = map[string]any{"site": got["config"].(map[string]any)["site"]}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
