//go:build interop

package e2e

import (
	"os"
	"os/exec"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestInteropDockerCLI(t *testing.T) {
	t.Parallel()
	// Not every build knows its own release, so it is told by the newest API that it speaks.
	for major, api := range map[string]string{"28": "1.51", "29": "1.54"} {
		t.Run(major, func(t *testing.T) {
			t.Parallel()
			dockerEqual(t, capture(t, exec.Command("docker"+major, "version", "--format", "{{.Client.DefaultAPIVersion}}")).stdout, api+"\n")
			dockerCLISuite(t, "docker"+major)
		})
	}
}

func TestInteropDockerPy(t *testing.T) {
	t.Parallel()
	// Debian's package is seen only by Debian's own Python.
	python := "python3"
	if exec.Command(python, "-c", "import docker.api").Run() != nil {
		python = "/usr/bin/python3"
	}
	d := dockerStart(t, "")
	dockerWant(t, capture(t, d.command(t, python, "testdata/docker/docker_py.py", dockerImage)), printed{stdout: "passed\n"})
	waitForNoContainers(t, d.Gateway)
}

func TestInteropDockerode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	gt.Must(t, os.CopyFS(dir, os.DirFS("testdata/docker/dockerode")))
	install := exec.CommandContext(t.Context(), "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--omit=optional")
	install.Dir = dir
	if got := capture(t, install); got.code != 0 {
		t.Fatalf("npm install: %+v", got)
	}
	d := dockerStart(t, "")
	dockerWant(t, capture(t, d.command(t, "node", dir+"/check.mjs", dockerImage)), printed{stdout: "passed\n"})
	waitForNoContainers(t, d.Gateway)
}
