//go:build oci && microvm

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/runner"
)

// emulationSpeed gives programs a whole CPU, and the time that an emulator needs.
const emulationSpeed = "profiles: {default: {cpus: 1, cpu_time: 30s, timeout: 2m}, standard: {cpu_time: 60s}}\n"

func vmGateway(t testing.TB, o gt.Options) *gt.Gateway {
	t.Helper()
	if o.Files == nil {
		o.Files = map[string]string{}
	}
	o.Files["policies/data.yaml"] = emulationSpeed + o.Files["policies/data.yaml"]
	return gt.Serve(t, gt.NewVMState(t, o), gateway.ServeOptions{Pool: &o.Pool})
}

func wantDenialWith(t *testing.T, err error, rule, text string) {
	t.Helper()
	decision := *gt.Problem(t, err, 403, "denied").Decision
	if !slices.Equal(gt.Rules(decision), []string{rule}) || !strings.Contains(toJSON(t, decision), text) {
		t.Errorf("want %s with %q, got %s", rule, text, toJSON(t, decision))
	}
}

func TestMicroVMFromInitToTheRecord(t *testing.T) {
	t.Parallel()
	dir := gt.NewState(t, gt.Options{Config: gt.OCI("crun")})
	initVM := func(args ...string) printed {
		return runInit(t, dir, nil, append([]string{"--isolation", "microvm", "--json"}, args...)...)
	}
	wantFailure := func(got printed, texts ...string) {
		t.Helper()
		if got.code != 1 {
			t.Fatalf("got %+v", got)
		}
		dockerWantText(t, got.stdout+got.stderr, texts...)
	}
	wantFailure(initVM(), "no kernel is prepared", "--kernel PATH")
	wantFailure(initVM("--kernel", "/bin/sh"), "is not a kernel for x86-64")
	wantFailure(initVM("--kernel", gt.Kernel(t), "--backend", "docker"), "--kernel is for the oci back end")
	gt.WriteFile(t, dir+"/policies/data.yaml", emulationSpeed)
	got := initVM("--kernel", gt.Kernel(t))
	if got.code != 0 {
		// This machine has no KVM that works. The error says what emulation takes.
		wantFailure(got, "KVM failed its trial run", "no security boundary", "unsafe_emulation: true", strings.TrimSpace(gt.AcceptEmulation))
		settings, err := os.ReadFile(dir + "/config.yaml")
		gt.Must(t, err)
		gt.WriteFile(t, dir+"/config.yaml", string(settings)+"isolation: {unsafe_emulation: true}\n")
		gt.WriteFile(t, dir+"/policies/data.yaml", emulationSpeed+gt.AcceptEmulation)
		got = initVM("--kernel", gt.Kernel(t))
		dockerWantText(t, got.stderr, "virtual machines are emulated")
	}
	report := fromJSON[admin.InitReport](t, got.stdout)
	kernel, err := os.ReadFile(gt.Kernel(t))
	gt.Must(t, err)
	if got.code != 0 || report.Isolation != "microvm" || report.VM.Kernel != "sha256:"+sumOf(string(kernel)) {
		t.Fatalf("got %+v", got)
	}

	g := gt.Spawn(t, dir, "--pool", "1")
	waitForPool(t, g, 1)
	if reserved := g.Metric("sallyport_memory_reserved_bytes"); reserved < float64(report.VM.KernelMemoryBytes) {
		t.Errorf("a warm machine has reserved %g bytes", reserved)
	}
	response, err := g.Agent.Run(t.Context(), python("import os; print(os.uname().release, open('/proc/sys/kernel/random/boot_id').read() != '"+runner.BootID()+"\\n')"))
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, report.VM.KernelRelease+" True\n")
	in := inputOf(t, g, response.Decision.ID)
	if c := in.Spec.Container; !cmp.Equal(c.VM, report.VM) || !cmp.Equal(in.Host.VM, report.VM) || !slices.Contains(c.HeldByVM, "pids") || c.Overhead != c.InVM(*c.VM).Overhead ||
		slices.Contains(c.Unenforced, runner.UnenforcedVirtualization) != (c.VM.Accelerator == "emulation") {
		t.Errorf("the record has %s", toJSON(t, c))
	}
	if usage := response.Result.Usage; g.Metric(warmStarts) != 1 || usage.PeakMemoryBytes == 0 || usage.PeakMemoryBytes > 32<<20 || usage.MemoryLimitBytes != 72<<20 {
		t.Errorf("%g starts were warm, with %+v", g.Metric(warmStarts), usage)
	}

	// The measured overhead leaves the program its limit, and little more.
	var available int
	_, err = fmt.Sscanf(mustRun(t, g.Agent, shell("grep MemAvailable /proc/meminfo")).Stdout, "MemAvailable: %d", &available)
	if available >>= 10; err != nil || available < 72 || available > 72+40 {
		t.Errorf("%d MiB are available, with %d MiB for the kernel: %v", available, report.VM.KernelMemoryBytes>>20, err)
	}

	// A changed kernel starts nothing, from the next start on.
	g.Stop()
	g = serveCold(t, dir)
	gt.WriteFile(t, filepath.Join(dir, "microvm", strings.Replace(report.VM.Kernel, ":", "-", 1)), string(kernel)+"\x00")
	_, err = g.Agent.Run(t.Context(), shell("true"))
	gt.Problem(t, err, 503, "engine_cannot_enforce")
	dockerWantText(t, g.OperatorLog(), "the virtual machine's kernel has the digest")
	if checks := doctorRun(t, dir); !slices.Contains(checks["fail"], "engine.microvm") {
		t.Errorf("doctor found %v", checks)
	}
}

func TestMicroVMDenials(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	g := vmGateway(t, gt.Options{Files: map[string]string{"policies/data.yaml": "modes: {mounts.host_path: \"off\"}\n"}})
	request := shell("true")
	request.Container.Mounts = []client.Mount{{Source: folder, Target: "/in", ReadOnly: true}}
	_, err := g.Agent.Run(t.Context(), request)
	wantDenialWith(t, err, "isolation.enforced", "shares no folder with the host")
	g.Stop()

	gt.WriteFile(t, g.Dir+"/policies/data.yaml", "{}")
	g = serveCold(t, g.Dir)
	_, err = g.Agent.Run(t.Context(), shell("true"))
	wantDenialWith(t, err, "isolation.enforced", strings.TrimSpace(gt.AcceptEmulation))
	g.Stop()

	settings, err := os.ReadFile(g.Dir + "/config.yaml")
	gt.Must(t, err)
	gt.WriteFile(t, g.Dir+"/config.yaml", strings.Replace(string(settings), "unsafe_emulation: true", "unsafe_emulation: false", 1))
	gt.WriteFile(t, g.Dir+"/policies/data.yaml", gt.AcceptEmulation)
	_, err = serveCold(t, g.Dir).Agent.Run(t.Context(), shell("true"))
	wantDenialWith(t, err, "isolation.available", "not available here")
}

// Its probes reach each limit, and try for canaries on the host and in another machine.
func TestMicroVMDoctor(t *testing.T) {
	t.Parallel()
	checks := doctorRun(t, gt.NewVMState(t, gt.Options{}))
	doctorWantFailed(t, checks)
	doctorWantProved(t, checks, "microvm")
	doctorWantWorkspaceProved(t, checks, "microvm")
	if !slices.Contains(checks["warn"], "engine.microvm") {
		t.Errorf("it does not warn of emulation: %v", checks["warn"])
	}
}

func TestMicroVMEgressThroughTheTunnel(t *testing.T) {
	t.Parallel()
	egressThroughTheTunnel(t, vmGateway, "microvm")
}

func TestMicroVMWorkspace(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewVMState(t, gt.Options{Config: "capacity: {disk: 2GiB}\n"}), "--pool", "0")
	coder, request := workspaceUser(t, g, "coder"), smallWorkspace()
	request.Ports, request.Files = []int{7000}, []client.File{{Path: "given", Content: "old"}}
	b := newBox(t, coder, request)
	b.prints("id -u; printf new > given; cp /bin/true /usr/local/bin/mine; mine; rm /usr/local/bin/mine /etc/debian_version", "0\n")
	for _, step := range [][2]string{{"x = 21", "[]"}, {"x * 2", `[{"text/plain":"42"}]`}} {
		response, err := b.Cell(t.Context(), b.id, patient(client.Request{Code: step[0]}))
		if gt.Must(t, err); strings.Replace(toJSON(t, response.Result.Results), "null", "[]", 1) != step[1] {
			t.Errorf("%s gave %s", step[0], toJSON(t, response.Result))
		}
	}
	server := python("import socket\nserver = socket.create_server(('127.0.0.1', 7000))\nprint('listening')\nconn = server.accept()[0]\nconn.sendall(conn.makefile('rb').read().upper())")
	server.Background = true
	process := b.exec(server).Process.ID
	b.awaitOutput(process, 0, "listening")
	conn, err := b.DialPort(t.Context(), b.id, 7000)
	gt.Must(t, err)
	_, err = io.WriteString(conn, "through the port")
	if got := readAllAndClose(t, conn, errors.Join(err, conn.CloseWrite())); got != "THROUGH THE PORT" {
		t.Errorf("got %q", got)
	}
	b.awaitEnd(process)
	taken, err := coder.CreateSnapshot(t.Context(), b.id, client.SnapshotRequest{})
	gt.Must(t, err)
	b.prints("printf newer > given", "")

	g.Kill()
	g = gt.Spawn(t, g.Dir, "--pool", "0")
	coder.URL = g.URL
	if b.prints("cat given", "newer").Resumed == nil {
		t.Error("it was not resumed")
	}
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	outcomes := g.Records(audit.Filter{Kind: audit.KindOutcome})
	last := slices.IndexFunc(outcomes, func(r audit.Record) bool { return len(r.Payloads[audit.PayloadChanges]) > 0 })
	if last < 0 {
		t.Fatal("no outcome has a list of changes")
	}
	dockerWantText(t, string(outcomes[last].Payloads[audit.PayloadChanges]), sumOf("newer"), "/etc/debian_version")

	copied := newBox(t, coder, client.Request{Snapshot: taken.Snapshot.ID, Limits: client.Limits{Memory: "256MiB"}})
	if diff := cmp.Diff([]string{"added /workspace/given " + sumOf("new")[:8], "deleted /etc/debian_version "}, slices.Sorted(slices.Values(copied.changes()))); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
}

// Every fourteenth program, and one that is broken.
func TestMicroVMCorpusSample(t *testing.T) {
	t.Parallel()
	g, programs := vmGateway(t, gt.Options{Pool: 1}), humanEval(t)
	for i := 0; i < len(programs); i += 14 {
		wantExit(t, mustRun(t, g.Agent, python(programs[i])), 0, "")
	}
	broken := mustRun(t, g.Agent, python(strings.Replace(programs[0], "return True", "return False", 1)))
	if wantExit(t, broken, 1, ""); !strings.HasSuffix(broken.Stderr, "AssertionError\n") {
		t.Errorf("the broken program's traceback is %q", broken.Stderr)
	}
}
