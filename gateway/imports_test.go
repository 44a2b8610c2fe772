package gateway_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestImportsRunOneWay(t *testing.T) {
	const (
		module   = "github.com/sallyport-dev/sallyport/"
		doors    = `gateway/internal/(api|dockerapi|mcp|console)`
		backEnds = `runner/(docker|kube|guest|image)`
	)
	// Each rule says what may not import what; the exception is by importer.
	rules := []struct{ importer, imported, except string }{
		{`cmd/sallyport`, `runner/(docker|kube|guest|pool)`, ``},
		{`cmd/sallyport-guest`, `(gateway|policies|signing).*|net/http`, ``},
		{`gateway/.+`, `gateway|cmd/.*`, `gateway/internal/\w+test`},
		{doors, backEnds + `|runner/pool`, ``},
		{`gateway/internal/.+`, backEnds, `gateway/internal/(\w+test|doctor)`},
		{`gateway/internal/(admission|jobs|request|sandboxes|egress|ledger|store|auth)`, doors, ``},
		{`gateway/internal/(ledger|store|auth)`, `gateway/internal/admission|policies|signing|runner.*`, ``},
		{`gateway/(audit|client)`, `gateway/internal/(admission|ledger|store|auth)|policies|signing|runner.*`, ``},
		{`(policies|signing|runner).*`, `gateway.*`, ``},
		{`(signing|runner).*`, `policies.*`, ``},
		{`.*`, `github.com/docker/docker/client`, `runner/docker`},
		{`.*`, `k8s.io/client-go/.*`, `runner/kube.*|gateway/internal/test/clustertest`},
		{`.*`, `github.com/open-policy-agent/opa/.*`, `policies.*`},
	}
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || !strings.Contains(string(out), module+"gateway/internal/admission ") {
		t.Fatalf("listing the packages: %v", err)
	}
	matches := func(pattern, name string) bool { return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(name) }
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
		names := strings.Fields(line)
		for _, rule := range rules {
			if !matches(rule.importer, names[0]) || matches(rule.except, names[0]) {
				continue
			}
			for _, imported := range names[1:] {
				if matches(rule.imported, imported) {
					t.Errorf("%s imports %s", names[0], imported)
				}
			}
		}
	}
}
