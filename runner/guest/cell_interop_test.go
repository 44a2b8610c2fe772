//go:build interop

package guest_test

import (
	"encoding/base64"
	"encoding/json"
	"image/png"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
)

// Each of the installations must have matplotlib.
func TestInteropCellsOnOtherPythons(t *testing.T) {
	roomy := func(launch *runner.Launch) { launch.Container.Limits.MemoryBytes = 256 * mebibyte }
	eachPython(t, func(t *testing.T, sandbox runner.Sandbox) {
		n := notebook{sandbox, otherPython}
		t.Run("code", n.checkCode)
		t.Run("interruptions", n.checkInterruptions)
		t.Run("noted signals", n.checkNotedSignals)
		t.Run("endings", n.checkEndings)
		t.Run("contexts", n.checkContexts)
		t.Run("figures", n.checkFigures)
	}, withSharedMemory, roomy)
}

func (n notebook) checkFigures(t *testing.T) {
	succeed(t, n.sandbox, n.cell("import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import matplotlib.pyplot as plt"))
	for _, c := range []struct {
		code    string
		figures int
	}{
		{"plt.plot([1, 2])", 1},
		{"1", 0},
		{"plt.plot([1]); plt.show(); plt.plot([2]); plt.show(block=False)", 2},
		{"figure, _ = plt.subplots(); figure", 1},
		{"plt.subplots()[0].show()", 1},
		{"import matplotlib; matplotlib.use('Agg'); plt.plot([1]); plt.show()", 1},
		{"plt.plot([1]); plt.close()", 0},
	} {
		got, displays := n.run(t, n.cell(c.code))
		figures := 0
		for line := range strings.Lines(displays) {
			var forms map[string]string
			must(t, json.Unmarshal([]byte(line), &forms))
			if data, ok := forms["image/png"]; ok {
				_, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)))
				must(t, err)
				figures++
			}
		}
		if figures != c.figures || got.Status != runner.StatusExited || got.stderr != "" {
			t.Errorf("%q gave %d figures and %+v", c.code, figures, got)
		}
	}
}
