//go:build oci

package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// sharedTempDir is a folder that every user can enter, with a name short enough for a socket.
func sharedTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "oci")
	gt.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	gt.Must(t, os.Chmod(dir, 0o755))
	return dir
}

// startListening starts a launcher or a gateway, and returns its address. It is stopped when the test ends.
func startListening(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	gt.Must(t, err)
	gt.Must(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			gt.Must(t, cmd.Wait())
		}
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	gt.Must(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func startLauncher(t *testing.T, socket string, flags ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(gt.Binary(t), append([]string{"launcher", "--socket", socket, "--data-dir", gt.LauncherData(t)}, flags...)...)
	startListening(t, cmd)
	return cmd
}

// cgroupsOfLauncher finds, in every hierarchy, the cgroup of the launcher that started a container.
func cgroupsOfLauncher(t *testing.T, container string) []string {
	name := filepath.Base(filepath.Dir(container))
	v1, err := filepath.Glob("/sys/fs/cgroup/*/" + name)
	gt.Must(t, err)
	v2, err := filepath.Glob("/sys/fs/cgroup/" + name)
	gt.Must(t, err)
	return slices.Concat(v1, v2)
}

func TestOCIDoctorProvesEveryRuntime(t *testing.T) {
	t.Parallel()
	for runtime, tier := range map[string]string{"crun": "container", "runc": "container", "runsc": "gvisor"} {
		t.Run(runtime, func(t *testing.T) {
			checks := doctorRun(t, gt.NewState(t, gt.Options{Config: gt.OCI(runtime)}))
			doctorWantFailed(t, checks)
			doctorWantProved(t, checks, tier)
			doctorWantWorkspaceProved(t, checks, tier)
		})
	}
}

func TestOCIDoctorNamesALauncherThatIsDown(t *testing.T) {
	t.Parallel()
	doctorWantFailed(t, doctorRun(t, gt.NewState(t, gt.Options{Config: "backend: oci\nlauncher: {socket: absent.sock}\n"})), "engine")
}

// The two run apart, as the systemd units have them, on a machine with no Docker.
func TestOCIServesAGatewayThatIsNotRoot(t *testing.T) {
	t.Parallel()
	const uid = 64242
	top := sharedTempDir(t)
	dir, socket, listed, unlisted := top+"/home/state", top+"/run/launcher.sock", top+"/listed", top+"/unlisted"
	for _, path := range []string{top + "/home", top + "/run", dir, listed, unlisted} {
		gt.Must(t, os.Mkdir(path, 0o755))
	}
	gt.Must(t, os.WriteFile(listed+"/canary", []byte("seen\n"), 0o644))
	gt.WriteFile(t, dir+"/config.yaml", "launcher: {socket: "+socket+"}\n")
	gt.Docker(t, "save", "--output", top+"/home/base.tar", os.Getenv("BASE"))
	gt.Must(t, exec.Command("cp", gt.Binary(t), gt.Binary(t)+"-guest", top).Run())
	gt.Must(t, exec.Command("chown", "-R", fmt.Sprint(uid), top+"/home").Run())
	gt.Must(t, os.Chmod(dir, 0o700))
	startLauncher(t, socket, "--user", fmt.Sprint(uid), "--allow-mount", listed)

	asUser := func(args ...string) *exec.Cmd {
		cmd := exec.Command(top+"/sallyport", append(args, "--dir", dir)...)
		cmd.Env = []string{"HOME=" + top + "/home", "DOCKER_HOST=unix://" + top + "/absent"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return cmd
	}
	if got := capture(t, asUser("init", "--base", top+"/home/base.tar", "--isolation", "container")); !strings.Contains(got.stdout, "oci (it passed a trial run)") {
		t.Fatalf("init: %+v", got)
	}
	gt.Must(t, os.WriteFile(dir+"/policies/mounts.yaml", fmt.Appendf(nil, "principals: {agent: {mounts: [%q, %q, %q]}}\n", listed, unlisted, top+"/run"), 0o644))
	agent := &client.Client{Token: strings.TrimSpace(capture(t, asUser("token", "create", "--name", "agent", "--role", "agent")).stdout)}
	agent.URL = startListening(t, asUser("serve", "--listen", "127.0.0.1:0", "--pool", "0"))

	mounting := func(source string) client.Request {
		request := patient(shell("cat /in/canary; awk '{ print ($2 > 65535) }' /proc/self/uid_map"))
		request.Container.Mounts = []client.Mount{{Source: source, Target: "/in", ReadOnly: true}}
		return request
	}
	wantExit(t, mustRun(t, agent, mounting(listed)), 0, "seen\n1\n")
	// Policy allows this path, and the launcher does not.
	_, err := agent.Run(t.Context(), mounting(unlisted))
	gt.Problem(t, err, http.StatusServiceUnavailable, "engine_cannot_enforce")
	if decision, err := agent.Check(t.Context(), mounting(top+"/run")); err != nil || !slices.Contains(gt.Rules(decision), "mounts.engine_socket") {
		t.Errorf("the folder of the launcher's socket: %v, %v", gt.Rules(decision), err)
	}
}

func TestOCIRootsOwnLauncherDiesWithItAndIsStartedAgain(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{Config: gt.OCI("crun")}), "--pool", "0")
	var containers []string
	// start returns the processes of a new run's container, and the launcher.
	start := func() []int {
		gt.Eventually(t, "a launcher", func() bool {
			_, err := g.Agent.Run(t.Context(), patient(shell("true")))
			return err == nil
		})
		waitForNoContainers(t, g)
		startSleeper(t.Context(), t, g.Agent)
		containers = append(containers, g.Containers()[0])
		return append(gt.Processes(t, g.Containers()[0]), gt.Child(t, g.PID))
	}
	waitForExit := func(pids []int) {
		gt.Eventually(t, fmt.Sprint("the end of ", pids), func() bool {
			return !slices.ContainsFunc(pids, func(pid int) bool {
				_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // a zombie has none
				return err == nil
			})
		})
	}
	pids := start()
	gt.Must(t, syscall.Kill(pids[len(pids)-1], syscall.SIGKILL))
	waitForExit(pids)
	pids = start()
	g.Kill()
	waitForExit(pids)
	if swept := sallyport(t, g, "", "sweep"); swept.code != 0 {
		t.Errorf("sweep: %+v", swept)
	}
	for _, container := range containers {
		if left := cgroupsOfLauncher(t, container); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}
}
