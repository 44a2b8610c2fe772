//go:build interop

package doctor

import (
	"os/exec"
	"testing"
)

func TestInteropPromtoolAcceptsTheAlertRulesAndEachOneFires(t *testing.T) {
	for _, args := range [][]string{
		{"check", "rules", "../../../../docs/deploy/alerts.yml"},
		{"test", "rules", "testdata/alerts_test.yml"},
		{"check", "config", "--syntax-only", example(t, "operations.md", "prometheus.yml")},
	} {
		if output, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s, from Debian's package prometheus: %v\n%s", args[0], err, output)
		}
	}
}
