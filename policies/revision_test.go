package policies_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/policies/site"
)

const noCurl = `package sallyport.site.no_curl

deny contains {"rule": "site.no_curl", "message": "curl is not allowed"} if "curl" in input.command.programs
`

func curlRun() *policies.Input {
	in := plainRun()
	in.Command = shell.ParseArgs([]string{"curl"})
	return in
}

func TestDataFilesCombine(t *testing.T) {
	const exception = "exceptions: [{rule: network.none, reason: r, approver: a, expires: 2027-02-01, principal: "
	revision := load(t, "a.yaml", exception+"other}]\nprofiles: {tiny: {memory: 16m}}", "b.yaml", exception+"coder}]\nprofiles: {tiny: {pids: 3}}")
	in := plainRun()
	in.Request.Profile, in.Request.Container.Network = "tiny", new("bridge")
	verdict := decide(t, revision, in)
	if limits := in.Spec.Container.Limits; !verdict.Allow || limits.MemoryBytes != 16*mib || limits.PIDs != 3 || limits.Millicores != 500 {
		t.Errorf("got %+v with %+v", verdict, limits)
	}
}

func TestFoldersAndLinks(t *testing.T) {
	if _, err := site.Load(filepath.Join(t.TempDir(), "gone")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder gives %v", err)
	}
	_, err := site.Load(policytest.Folder(t, "big.yaml", strings.Repeat("#", 8*mib+1)))
	policytest.WantError(t, err, "past its limit of 8 MiB")

	linked := func(target func(dir string) string) (*policies.Revision, error) {
		dir := policytest.Folder(t)
		if err := os.Symlink(target(dir), filepath.Join(dir, "shared")); err != nil {
			t.Fatal(err)
		}
		return site.Load(dir)
	}
	revision, err := linked(func(string) string { return policytest.Folder(t, "no_curl.rego", noCurl) })
	if err != nil || decide(t, revision, curlRun()).Allow {
		t.Errorf("a linked rule was skipped: %v", err)
	}
	_, err = linked(func(dir string) string { return dir })
	policytest.WantError(t, err, "is a symbolic link looping?")
	if _, err = linked(func(string) string { return "gone" }); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a dangling link gives %v", err)
	}
}

func TestARestoredRevisionKeepsItsOwnBuiltInRules(t *testing.T) {
	revision := load(t, "no_curl.rego", noCurl)
	restored, err := policies.Restore(revision.Bytes())
	if err != nil || restored.Digest() != revision.Digest() {
		t.Fatalf("the digest changed: %v", err)
	}
	files, err := policies.Sources(revision.Bytes())
	if err != nil || files["site/no_curl.rego"] != noCurl {
		t.Fatalf("the site's rule is not among the sources: %v", err)
	}
	delete(files, "sallyport/rules/network/none/none.rego")
	older, err := policies.Restore(withSources(t, files))
	if err != nil {
		t.Fatal(err)
	}
	in := curlRun()
	in.Request.Container.Network = new("bridge")
	if got := policies.RuleIDs(decide(t, older, in).Violations); !cmp.Equal(got, []string{"site.no_curl"}) {
		t.Errorf("denied by %v", got)
	}
	_, err = policies.Restore([]byte(`{"version": 2}`))
	policytest.WantError(t, err, "has format 2")
	_, err = policies.Restore(revision.Bytes()[:100])
	policytest.WantError(t, err, "is damaged")
}
