//go:build linux && (amd64 || arm64)

package supervisor

import (
	"os"
	"testing"
	"testing/fstest"
)

// A machine has one cgroup version, so both are laid out here as the kernel does.
func TestCgroupCounters(t *testing.T) {
	for name, c := range map[string]struct {
		files      map[string]string
		kills, cpu int64
	}{
		"v1": {map[string]string{
			"memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n", "cpuacct/cpuacct.usage": "5000\n",
		}, 2, 5000},
		"v2": {map[string]string{
			"memory.events": "low 0\nhigh 0\nmax 35\noom 3\noom_kill 2\noom_group_kill 0\n", "cpu.stat": "usage_usec 5\nuser_usec 4\n",
		}, 2, 5000},
		"none": {},
	} {
		root, tree := t.TempDir(), fstest.MapFS{}
		for file, content := range c.files {
			tree[file] = &fstest.MapFile{Data: []byte(content)}
		}
		if err := os.CopyFS(root, tree); err != nil {
			t.Fatal(err)
		}
		if got := openCgroup(root); got.oomKills.read() != c.kills || got.cpu.read() != c.cpu {
			t.Errorf("%s: %d kills and %d ns", name, got.oomKills.read(), got.cpu.read())
		}
	}
}
