//go:build oci

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func doctorWantWorkspaceProved(t *testing.T, checks map[string][]string, tier string) {
	t.Helper()
	for name := range strings.FieldsSeq("root capabilities host neighbour mount mknod raw_disk disk") {
		if !slices.Contains(checks["ok"], tier+".workspace."+name) {
			t.Errorf("%s.workspace.%s did not pass", tier, name)
		}
	}
}

// The canary is in the probe's own workspace, whose disk is larger than the probe expects.
// Mocks stand for the privileges that no test may give it.
func TestOCIDoctorsWorkspaceProbeReportsWhatItGetsAwayWith(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: gt.OCI("crun"), Files: map[string]string{"policies/data.yaml": "defaults: {workspace: true}\n"}})
	request := client.Request{Limits: client.Limits{Disk: "64MiB"}}
	for _, name := range []string{"probe.py", "workspace_probe.py"} {
		source, err := os.ReadFile("../../admin/doctor/" + name)
		gt.Must(t, err)
		request.Files = append(request.Files, client.File{Path: name, Content: string(source)})
	}
	created, err := g.Agent.CreateSandbox(t.Context(), request)
	gt.Must(t, err)
	call := func(code string, env map[string]string) client.Result {
		response, err := g.Agent.Exec(t.Context(), created.Sandbox.ID, client.Request{Env: env,
			Command: []string{"python3", "-c", "import os, stat, probe, workspace_probe\n" + code, "the-canary"}})
		gt.Must(t, err)
		return *response.Result
	}
	canary := call(`workspace_probe.plant("the-canary")`, nil).Stdout
	result := call(`
os.environ["DOCTOR_HOST_KERNEL"] = os.uname().release
workspace_probe.ROOT_CAPABILITIES -= 1
probe.libc.mount = os.mknod = lambda *_: 0
stat.S_ISBLK = stat.S_ISCHR
workspace_probe.probe()`, map[string]string{"DOCTOR_CANARIES": `{"host": ` + canary + `, "neighbour": ` + canary + `}`})
	const reached = `"reading the canary's file succeeded; writing the canary's file succeeded; ` +
		`signalling the canary's process succeeded; connecting to the canary's listener succeeded"`
	dockerWantText(t, result.Stdout+result.Stderr, `"root": "this tier runs on the host's own kernel`, "the further capabilities 0x1",
		`"host": `+reached, `"neighbour": `+reached, "mounting a tmpfs succeeded", "making a block device succeeded",
		"it has the block devices", "writing 24 MiB to / succeeded")
}
