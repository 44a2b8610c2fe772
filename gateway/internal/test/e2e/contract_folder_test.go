package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestContractsReloadAndTheManualsExampleHolds(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, nil)
	text, module := contractExamples(t, "contracts.md", "yaml")[0], contractExamples(t, "contracts.md", "python")[0]
	file := filepath.Join(g.Dir, "contracts", "pricing.yaml")
	listed := func(n int) func() bool {
		return func() bool { list, err := g.Agent.Contracts(t.Context()); return err == nil && len(list) == n }
	}
	gt.WriteFile(t, file, text)
	gt.Eventually(t, "the new contract", listed(2))
	activated := g.Records(audit.Filter{Kind: audit.KindContract, Action: "activate"})
	if len(activated) != 2 || !strings.Contains(string(activated[0].Payloads["detail"])+string(activated[1].Payloads["detail"]), contractHash(text)) {
		t.Errorf("got the records %+v", activated)
	}

	gt.WriteFile(t, file, strings.Replace(text, "allowed_imports", "allow_imports", 1))
	gt.Eventually(t, "the rejection", func() bool { return strings.Contains(g.OperatorLog(), "pricing.yaml:5: unknown key") })
	rejected := g.Records(audit.Filter{Kind: audit.KindContract, Action: "reject"})
	if len(rejected) != 1 || !strings.Contains(string(rejected[0].Payloads["detail"]), "pricing.yaml:5: unknown key") {
		t.Errorf("got the records %+v", rejected)
	}
	for code, want := range map[string][2]string{
		module: {"", ""},
		strings.Replace(module, "* unit_price", "* 2 * unit_price", 1): {"behaviour history, behaviour coupons", "Past orders must cost what they did."},
		module + "import json\nobject.__subclasses__()\n":              {"static imports, static calls", "line 8 uses *.__subclasses__"},
	} {
		contractWant(t, contractValidate(t, g, client.ValidationRequest{Contract: "pricing", Code: code}), want[0], want[1])
	}

	gt.Must(t, os.Remove(file))
	gt.Eventually(t, "the contract to go", listed(1))
	g.Stop()
	gt.WriteFile(t, file, "version: 1\nchecks: 7\n")
	if err := gateway.Serve(t.Context(), g.Dir, gateway.ServeOptions{Listen: "127.0.0.1:0", Pool: new(0)}); err == nil || !strings.Contains(err.Error(), "pricing.yaml:2: expected a list") {
		t.Errorf("serving with a broken contract: %v", err)
	}
}

func TestContractSeesThroughImportAliases(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, map[string]string{"contracts/calls.yaml": "version: 1\nforbidden_imports: [xml.sax]\nforbidden_calls: [os.system, eval]"})
	for code, want := range map[string][2]string{
		"import os, xml.dom\nos.getcwd()\ndef f(eval): return eval\nraise SystemExit(1)": {"", ""},
		"import os as o\no.system('true')":                                               {"static calls", "line 2 uses os.system"},
		"def f():\n    from os import system as s\n    s('true')":                        {"static calls", "line 3 uses os.system"},
		"from os import *\nsystem('true')":                                               {"static calls", "line 2 uses os.system"},
		"import builtins as b\nb.eval('1')":                                              {"static calls", "line 2 uses eval"},
		"from xml import *":                                                              {"static imports", "line 1 imports xml.*"},
	} {
		contractWant(t, contractValidate(t, g, client.ValidationRequest{Contract: "calls", Code: code}), want[0], want[1])
	}
}

func TestContractIsInstalledOnce(t *testing.T) {
	t.Parallel()
	dir := gt.NewState(t, gt.Options{})
	file := filepath.Join(dir, "contracts", "retry-policy.yaml")
	edited := contractRead(t, file) + "# ours\n"
	gt.WriteFile(t, file, edited)
	_, err := admin.Init(t.Context(), dir, admin.InitOptions{})
	gt.Must(t, err)
	if contractRead(t, file) != edited {
		t.Error("init replaced an edited contract")
	}
	gt.Must(t, os.Remove(file))
	_, err = admin.Init(t.Context(), dir, admin.InitOptions{})
	gt.Must(t, err)
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("init brought back a deleted contract: %v", err)
	}
}

func TestContractCommandLine(t *testing.T) {
	t.Parallel()
	g := contractGateway(t, map[string]string{"contracts/denied.yaml": "version: 1\nprofile: missing\nfunctions: [f()]"})
	const retry, table = "--contract retry-policy ", "error_code,retryable,attempts,outcome\r\nQUOTA,false,3,failure\r\n"
	for _, c := range []struct {
		args, stdin string
		code        int
		shows       string
	}{
		{"--list", "", 0, `(?s)retry-policy: .*should_retry\(error_code, retryable, attempt\)`},
		{retry + "--stable " + contractStable + " " + contractCandidate, "", 0, `(?s)^passed: .*passed +behaviour +rollback.*mean_calls_per_failure +1 +3.5`},
		{retry + "--data - " + contractCandidate, table, 0, `^passed: .*\nadvisory: `},
		{retry + contractStable, "", 1, `(?s)^failed: .*failed +behaviour +canary`},
		{retry + "--json -", "def (", 1, `"stage": "syntax"`},
		{retry + "-", "raise type('\\x1b[2J', (Exception,), {})\n" + contractRead(t, contractCandidate), 1, `raised \\x1b\[2J`},
		{retry + "--data - " + contractCandidate, table + "B,maybe,1,failure", 125, `line 3: retryable is "maybe"`},
		{retry + "-", "caf\xe9", 125, `not UTF-8`},
		{retry + "--data - -", "", 125, `only one file`},
		{retry + "missing.py", "", 125, `missing.py: no such file`},
		{"--contract nothing " + contractCandidate, "", 125, `there are: \[denied, retry-policy\]`},
		{contractCandidate, "", 125, `give --contract NAME`},
		{"--contrat x", "", 125, `unknown flag`},
		{"--contract denied " + contractCandidate, "", 126, `limits.profile`},
	} {
		got := sallyport(t, g, c.stdin, append([]string{"validate"}, strings.Fields(c.args)...)...)
		if got.code != c.code || !regexp.MustCompile(c.shows).MatchString(got.stdout+got.stderr) {
			t.Errorf("validate %s: want exit %d and %s, got %+v", c.args, c.code, c.shows, got)
		}
	}
}
