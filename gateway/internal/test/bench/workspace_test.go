package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// workspaceBase returns the engine's name for an image with a compiler and pandas.
func workspaceBase(b *testing.B) string {
	b.Helper()
	build := exec.Command("../../../../.ci/workspace-base")
	build.Stderr = os.Stderr
	base, err := build.Output()
	gt.Must(b, err)
	return strings.TrimSpace(string(base))
}

// spawnWorkspaces starts a gateway with no pool, whose agent has the label workspace=true.
func spawnWorkspaces(b *testing.B) *gt.Gateway {
	b.Helper()
	g := spawn(b, onOCI, 0)
	token, err := g.Admin.CreateToken(b.Context(), client.TokenRequest{Name: "builder", Role: "agent", Labels: map[string]string{"workspace": "true"}})
	gt.Must(b, err)
	g.Agent.Token = token.Secret
	return g
}

func createWorkspace(b *testing.B, g *gt.Gateway, image string) (id string) {
	b.Helper()
	created, err := g.Agent.CreateSandbox(b.Context(), client.Request{Profile: "workspace", Image: image})
	gt.Must(b, err)
	return created.Sandbox.ID
}

// dockerWorkspace starts a plain container, with a writable root and the workspace profile's limits.
func dockerWorkspace(b *testing.B, image string) (id string) {
	b.Helper()
	const flags = "run --detach --network none --memory 2g --memory-swap 2g --pids-limit 512 --ulimit nofile=8192 --workdir /workspace --cpus 2"
	return gt.Docker(b, append(strings.Fields(flags), image, "sleep", "1h")...)
}

// Each side is timed until it answers that the container runs. They take turns, each from the same idle machine.
func BenchmarkWorkspaceStart(b *testing.B) {
	g := spawnWorkspaces(b)
	gt.Must(b, g.Agent.DeleteSandbox(b.Context(), createWorkspace(b, g, ""))) // the first unpacks the image
	var ours, theirs samples
	for range 31 {
		var id string
		ours.time(b, func() error { id = createWorkspace(b, g, ""); return nil })
		gt.Must(b, g.Agent.DeleteSandbox(b.Context(), id))
		settle(b, g, 0)
		theirs.time(b, func() error { id = dockerWorkspace(b, os.Getenv("BASE")); return nil })
		gt.Docker(b, "rm", "--force", id)
		time.Sleep(100 * time.Millisecond)
	}
	logStages(b, g)
	report(b, map[string]float64{"start-ms": ours.median(), "docker-run-ms": theirs.median(), "x-docker-time": ours.median() / theirs.median()})
}

// The cell changes a variable that is kept. "docker exec" runs only echo, and for comparison Python.
func BenchmarkWorkspaceCell(b *testing.B) {
	g := spawnWorkspaces(b)
	cells := "/v1/sandboxes/" + createWorkspace(b, g, "") + "/cells"
	container := dockerWorkspace(b, os.Getenv("BASE"))
	defer gt.Docker(b, "rm", "--force", container)
	agent := newPoster(b, g.URL, g.Agent.Token)
	gt.Must(b, agent.post(cells, `{"code": "n = 0"}`, `"interpreter":"started"`))
	var ours, echo, python samples
	for round := range 100 {
		ours.time(b, func() error {
			return agent.post(cells, `{"code": "n += 1; n"}`, fmt.Sprintf(`"text/plain":"%d"`, round+1))
		})
		echo.time(b, func() error { return command("2\n", "docker", "exec", container, "echo", "2") })
		python.time(b, func() error { return command("2\n", "docker", "exec", container, "python3", "-I", "-c", "print(2)") })
		time.Sleep(20 * time.Millisecond)
	}
	logStages(b, g)
	report(b, map[string]float64{"cell-ms": ours.median(), "docker-exec-ms": echo.median(), "x-faster": echo.median() / ours.median(), "docker-exec-python-ms": python.median()})
}

// prepareBuild packs the image's C headers and Python sources as the tree to unpack, and makes a C file of each of four stb libraries.
const prepareBuild = `
tar -cf /tree.tar --exclude='*.pyc' --exclude='*.so' -C /usr include lib/python3/dist-packages
mkdir /stb
for name in image image_write truetype sprintf; do
	printf '#define STB_%s_IMPLEMENTATION\n#include <stb/stb_%s.h>\n' "${name^^}" $name >/stb/$name.c
done`

// The times are taken inside, so that they leave out the cost of an exec. Both sides have the same image.
func BenchmarkWorkspaceBuild(b *testing.B) {
	base, g := workspaceBase(b), spawnWorkspaces(b)
	image, err := g.Admin.BuildImage(b.Context(), base)
	gt.Must(b, err)
	id, container := createWorkspace(b, g, image.Pinned()), dockerWorkspace(b, base)
	defer gt.Docker(b, "rm", "--force", container)
	sides := []func(script string) string{
		func(script string) string {
			response, err := g.Agent.Exec(b.Context(), id, client.Request{Command: []string{"bash", "-ec", script}})
			gt.Must(b, err)
			if code := response.Result.ExitCode; code == nil || *code != 0 {
				b.Fatalf("%s: %+v", script, response.Result)
			}
			return response.Result.Stdout
		},
		func(script string) string { return gt.Docker(b, "exec", container, "bash", "-ec", script) },
	}
	for _, side := range sides {
		side(prepareBuild)
	}
	figures := map[string]float64{}
	for name, work := range map[string]string{
		"unpack":  "tar -xf /tree.tar",
		"compile": "make -s -j2 VPATH=/stb CFLAGS=-O2 image.o image_write.o truetype.o sprintf.o",
	} {
		var times [2]samples
		for round := range 9 {
			for i := range sides {
				turn := (round + i) % len(sides)
				output := sides[turn](`cd "$(mktemp -d -p .)"; start=${EPOCHREALTIME/.}; ` + work + `; echo $((${EPOCHREALTIME/.} - start)); rm -r "$PWD"`)
				microseconds, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
				gt.Must(b, err)
				times[turn] = append(times[turn], microseconds/1000)
			}
		}
		ours, theirs := times[0].median(), times[1].median()
		figures[name+"-ms"], figures[name+"-docker-ms"], figures[name+"-x-docker-time"] = ours, theirs, ours/theirs
	}
	report(b, figures)
}
