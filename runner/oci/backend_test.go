package oci_test

import (
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci"
)

func TestRefusalsNeedNoLauncher(t *testing.T) {
	for want, edit := range map[string]func(*runner.Container){
		"":                      func(*runner.Container) {},
		"never privileged":      func(c *runner.Container) { c.Privileged = true },
		`tier "microvm"`:        func(c *runner.Container) { c.Isolation = runner.IsolationMicroVM },
		`"bridge" is not none`:  func(c *runner.Container) { c.Network = "bridge" },
		`capabilities ["NONE"]`: func(c *runner.Container) { c.CapAdd = []string{"CHOWN", "NONE"} },
		"with SYS_ADMIN":        func(c *runner.Container) { c.CapAdd, c.ReadOnly = []string{"ALL"}, false },
		"between 16 MiB":        func(c *runner.Container) { c.Limits.DiskBytes, c.ReadOnly = 1<<20, false },
		`mounted at "/proc/x"`:  func(c *runner.Container) { c.Tmpfs[0].Target = "/proc/x" },
	} {
		c := enginetest.Container(runner.IsolationContainer)
		c.Namespaces.User = runner.UserNamespacePrivate
		edit(&c)
		if got := oci.Refusals(c); len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
