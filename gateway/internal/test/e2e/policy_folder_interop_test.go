//go:build interop

package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

const vulnerabilityExample = "../../../../docs/examples/vulnerabilities"

func passesOPAsTools(t *testing.T, dir, passed string) {
	t.Helper()
	for _, tool := range [][]string{{"opa", "test"}, {"opa", "check", "--strict"}, {"opa", "fmt", "--fail", "--list"}, {"regal", "lint"}} {
		command := exec.CommandContext(t.Context(), tool[0], append(tool[1:], dir)...)
		command.Env = append(os.Environ(), "REGAL_DISABLE_VERSION_CHECK=true")
		if got := capture(t, command); got.code != 0 || tool[1] == "test" && !strings.Contains(got.stdout, passed) {
			t.Errorf("%v %s: %+v", tool, dir, got)
		}
	}
}

func TestInteropOPAsToolsPassOnWhatPolicyInitWrites(t *testing.T) {
	t.Parallel()
	state, fresh := gt.NewState(t, gt.Options{}), t.TempDir()+"/new"
	for _, rule := range []string{"no_curl", "second"} {
		policyWant(t, policyCommand(t, state, "init", "--name", rule), 0, "wrote")
		policyWant(t, policyCommand(t, state, "init", fresh, "--name", rule), 0, "wrote")
	}
	passesOPAsTools(t, fresh, "PASS: 4/4")
	passesOPAsTools(t, state+"/policies", "PASS: 4/4")
}

func TestInteropOPAsToolsPassOnTheManualsPolicies(t *testing.T) {
	t.Parallel()
	passesOPAsTools(t, vulnerabilityExample, "PASS: 4/4")

	page, err := os.ReadFile("../../../../docs/policy.md")
	gt.Must(t, err)
	dir := t.TempDir()
	for _, block := range regexp.MustCompile("(?s)```(?:yaml|rego)\n# (\\S+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if block[1] != "config.yaml" {
			gt.WriteFile(t, dir+"/"+block[1], block[2])
		}
	}
	gt.WriteFile(t, dir+"/data_is_seen_test.rego", `package seen_test

test_data if count(data.sallyport.site.no_secrets.deny) == 1 with input.spec.program.env as ["AWS_SECRET_ACCESS_KEY"]
`)
	if got := capture(t, exec.CommandContext(t.Context(), "opa", "test", dir)); got.code != 0 || !strings.Contains(got.stdout, "PASS: 1/1") {
		t.Errorf("got %+v", got)
	}
}

func TestInteropTheVulnerabilityExampleReadsWhatCosignAttests(t *testing.T) {
	example, err := site.Read(vulnerabilityExample)
	gt.Must(t, err)
	files := map[string]string{}
	for file, text := range example {
		files["policies/"+file] = text
	}
	rig, host := newImageRig(t, gt.Options{Files: files}), signingtest.NewRegistry(t, signingtest.Options{Referrers: true}).Host
	scan := func(severity string) map[string]any {
		now := time.Now().Format(time.RFC3339Nano)
		found := map[string]any{"VulnerabilityID": "CVE-2027-0001", "PkgName": "libexample", "Severity": severity}
		return map[string]any{
			"scanner":  map[string]any{"result": map[string]any{"SchemaVersion": 2, "Results": []any{map[string]any{"Vulnerabilities": []any{found}}}}},
			"metadata": map[string]any{"scanStartedOn": now, "scanFinishedOn": now},
		}
	}
	for _, program := range []string{"cosign2", "cosign3"} {
		cosign, image := signingtest.NewCosign(t, program), newMottoImage(t, v1.Config{})
		rig.trust(host, "keys: ["+cosign.PublicKey+"]")
		for severity, want := range map[string][]string{"LOW": nil, "CRITICAL": {"the image has CVE-2027-0001, which is CRITICAL"}} {
			tag, err := name.NewTag(host + "/team/" + program + "-" + strings.ToLower(severity) + ":v1")
			gt.Must(t, err)
			gt.Must(t, remote.Write(tag, image))
			pinned := tag.Digest(image.manifest).String()
			cosign.Sign(pinned)
			cosign.Attest(pinned, "vuln", scan(severity))
			decision, err := rig.Agent.Check(t.Context(), imageSay(tag.String()))
			var got []string
			for _, violation := range decision.Violations {
				got = append(got, violation.Message)
			}
			if err != nil || decision.Allow != (want == nil) || !slices.Equal(got, want) {
				t.Errorf("%s, %s: got %q, %v", program, severity, got, err)
			}
		}
	}
}
