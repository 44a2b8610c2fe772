//go:build oci

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// writableMemory reads a process from the host, as no program in its container can read the guest.
func writableMemory(pid int) []byte {
	// A process of the pool's may have ended.
	regions, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return nil
	}
	defer memory.Close()
	var all []byte
	for line := range strings.Lines(string(regions)) {
		var start, end int64
		var permissions string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &permissions); err == nil && strings.HasPrefix(permissions, "rw") {
			region := make([]byte, end-start)
			n, _ := memory.ReadAt(region, start)
			all = append(all, region[:n]...)
		}
	}
	return all
}

func TestOCISecretIsUsedWithNoSettingAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	for _, runtime := range []string{"crun", "runsc"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			s, g, placeholder := trustOnAReadOnlyRoot(t, gt.OCI(runtime))
			if runtime == "crun" {
				var memory strings.Builder
				for _, container := range g.Containers() {
					listed, _ := os.ReadFile(filepath.Join(container, "cgroup.procs")) // the first run's may be going
					for word := range strings.FieldsSeq(string(listed)) {
						memory.Write(writableMemory(fromJSON[int](t, word)))
					}
				}
				s.wantNoTrace(t, "the guests' memory", memory.String(), placeholder)
			}
			s.searchGateway(t, g, placeholder)
		})
	}
}

func TestOCISecretInAWorkspaceSurvivesAResumeAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	trustInAWorkspace(t, gt.OCI("crun"), "", func(s *keyedSite, placeholder string, disks ...string) {
		for _, id := range disks {
			files, err := filepath.Glob(filepath.Join(gt.LauncherData(t), "disks", "*."+id, "ext4"))
			if err != nil || len(files) != 1 {
				t.Fatalf("the disk %s is in %q: %v", id, files, err)
			}
			s.wantNoTrace(t, "the bytes of the disk "+id, contractRead(t, files[0]), placeholder)
		}
	})
}
