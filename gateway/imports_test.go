package gateway_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sallyport-dev/sallyport/"

func matches(pattern, name string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(name)
}

// productImports maps each package to its imports. Test rigs are left out, since they may import anything.
func productImports(t *testing.T) map[string][]string {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatalf("listing the packages: %v", err)
	}
	imports := map[string][]string{}
	for line := range strings.Lines(strings.NewReplacer(module+"gateway/internal/", "./", module, "./").Replace(string(out))) {
		if names := strings.Fields(line); !matches(`\./test/.*|.*\w+test`, names[0]) {
			imports[names[0]] = names[1:]
		}
	}
	return imports
}

func TestImportsRunOneWay(t *testing.T) {
	// A package may import its own layer and those below it.
	layers := []string{
		`cmd/.*`,
		`gateway/cli`,
		`gateway|admin(/.*)?`,
		`core|doors/.*`,
		`contracts|egress`,
		`sandboxes|idempotency`,
		`admission`,
		`approvals|state|wire|replica|request|connlimit|log/(access|replay|export|forward|witness|predicate|sent)`,
		`auth|config|webhook|problem|metrics|diskstore|portforward`,
		`decision|remotebundle`,
		`policies(/.*)?`,
		`signing|runner(/.*)?|log/(ledger|store|summary)`,
		`gateway/(client|audit)`,
		`log/tree|authority|textfile|atomicfile|iofunc|decompress`,
	}
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(layer string) bool { return matches(`\./(`+layer+`)`, name) })
	}
	all := productImports(t)
	for i, layer := range layers {
		found := false
		for name := range all {
			found = found || layerOf(name) == i
		}
		if !found {
			t.Errorf("no package is in the layer %s", layer)
		}
	}
	for name, imports := range all {
		if layerOf(name) < 0 {
			t.Errorf("%s is in no layer", name)
		}
		for _, imported := range imports {
			if strings.HasPrefix(imported, "./") && layerOf(imported) < layerOf(name) {
				t.Errorf("%s imports %s, which is not below it", name, imported)
			}
		}
	}
}

func TestOnlyOwnersImportWhatTheyWrap(t *testing.T) {
	for name, imports := range productImports(t) {
		for _, rule := range []struct{ imported, onlyBy string }{
			{`\./runner/(docker|kube)`, `state|admin|runner/image`}, // admin builds images with Docker
			{`\./runner/(kube|oci)`, `state`},
			{`\./runner/oci/launcher`, `state|gateway/cli|runner/oci`},
			{`\./runner/guest.*`, `runner/.*|cmd/sallyport-guest`},
			{`\./runner/pool`, `core|admission`},
			{`\./doors/.*`, `gateway(/cli)?|doors/.*`},
			{`github.com/docker/docker/client`, `runner/docker`},
			{`k8s.io/client-go/.*`, `runner/kube`},
			{`github.com/open-policy-agent/opa/.*`, `policies(/.*)?`},
		} {
			for _, imported := range imports {
				if matches(rule.imported, imported) && !matches(`\./(`+rule.onlyBy+`)`, name) {
					t.Errorf("%s imports %s", name, imported)
				}
			}
		}
		for _, imported := range imports {
			if matches(`\./(policies|signing|runner).*`, name) && matches(`\./.*`, imported) && !matches(`\./(policies|signing|runner).*`, imported) ||
				matches(`\./(cmd/sallyport-guest|runner/guest.*)`, name) && matches(`net/http|\./(policies|signing).*`, imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}
