package shell

import (
	"strings"
	"testing"
)

func TestVariablesThatRunOtherCodeMakeACommandOpaque(t *testing.T) {
	for _, test := range []struct {
		command, variable, image string
		opaque                   bool
	}{
		{"bash -c true", "A=1", "", false},
		{"bash -c true", "BASH_ENV=x", "", true},
		{"bash -c true", "ENV=x", "", true},
		{"bash -c true", "BASH_FUNC_true%%=() { x; }", "", true},
		{"bash -c true", "SHELLOPTS=xtrace", "", true},
		{"bash -c true", "SSH_CLIENT=x", "", true},
		{"bash -c true", "BASH_ENV=/etc/x", "BASH_ENV=/etc/x", true},
		{"ls", "LD_PRELOAD=/lib/x.so", "", true},
		{"ls", "LD_PRELOAD=/lib/x.so", "LD_PRELOAD=/lib/x.so", false},
		{"ls", "LD_LIBRARY_PATH=/opt/other", "LD_LIBRARY_PATH=/opt/lib", true},
		{"ls", "LD_LIBRARY_PATH=/opt/lib:", "LD_LIBRARY_PATH=/opt/lib:", true},
		{"ls", "PATH=" + DefaultPath, "", false},
		{"ls", "PATH=/opt/bin:/bin", "", true},
		{"ls", "PATH=/opt/bin:/bin", "PATH=/opt/bin", false},
		{"ls", "PATH=/workspace/bin:/bin", "PATH=/workspace/bin:/bin", true},
		{"bash -c true", "HOME=/workspace", "", false},
		{"bash -lc true", "HOME=/workspace", "", true},
		{"bash -lc true", "HOME=" + DefaultHome, "", false},
	} {
		env := func(pair string) map[string]string {
			name, value, _ := strings.Cut(pair, "=")
			return map[string]string{name: value}
		}
		if got := ParseArgs(strings.Fields(test.command)).WithEnv(env(test.variable), env(test.image)); got.Opaque != test.opaque {
			t.Errorf("%+v: opaque is %t", test, got.Opaque)
		}
	}
}
