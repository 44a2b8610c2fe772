//go:build interop

package guest_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

const otherPython = "/opt/python/bin/python3"

func TestInteropWarmEqualsColdOnOtherPythons(t *testing.T) {
	eachPython(t, func(t *testing.T, sandbox runner.Sandbox) {
		compareWarmAndCold(t, sandbox, otherPython, corpus(t))
		comparePreloadedAndCold(t, sandbox, otherPython)
	})
}

// PYTHONS names a folder of self-contained installations, such as conda's, each with a bin/python3.
func eachPython(t *testing.T, test func(*testing.T, runner.Sandbox), edits ...func(*runner.Launch)) {
	folder := os.Getenv("PYTHONS")
	interpreters, _ := filepath.Glob(filepath.Join(folder, "*", "bin", "python3"))
	if folder == "" || len(interpreters) == 0 {
		t.Fatal("PYTHONS must name a folder that holds VERSION/bin/python3")
	}
	for _, interpreter := range interpreters {
		version := filepath.Base(filepath.Dir(filepath.Dir(interpreter)))
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			sandbox := enginetest.Start(t, runner.IsolationContainer, unthrottled, func(launch *runner.Launch) {
				launch.Container.Mounts = []runner.Mount{
					{Type: "bind", Kind: "folder", Source: filepath.Join(folder, version), Target: "/opt/python", ReadOnly: true},
				}
				for _, edit := range edits {
					edit(launch)
				}
			})
			test(t, sandbox)
		})
	}
}
