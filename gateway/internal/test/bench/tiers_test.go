package bench

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// fileWork prints the microseconds that it takes to write, read and delete a small file in the
// working folder, and to read one from the image.
const fileWork = `
import os, time
def each(work, count=500):
    start = time.perf_counter()
    for _ in range(count): work()
    return (time.perf_counter() - start) / count * 1e6
def scratch():
    with open("f", "wb") as f: f.write(bytes(4096))
    with open("f", "rb") as f: f.read()
    os.remove("f")
def image():
    with open(os.__file__, "rb") as f: f.read(4096)
print(each(scratch), each(image))
`

// residentPython is a started interpreter that says so and waits, for its memory to be read.
const residentPython = "print(flush=True); input()"

type tierCosts struct{ start, teardown, memory, scratch, image samples }

func (c *tierCosts) addFileWork(b *testing.B, output string) {
	b.Helper()
	var scratch, image float64
	_, err := fmt.Sscan(output, &scratch, &image)
	gt.Must(b, err)
	c.scratch, c.image = append(c.scratch, scratch), append(c.image, image)
}

func (c *tierCosts) report(b *testing.B) {
	report(b, map[string]float64{
		"start-ms": c.start.median(), "teardown-ms": c.teardown.median(), "MiB": c.memory.median(),
		"scratch-file-µs": c.scratch.median(), "image-file-µs": c.image.median(),
	})
}

// Start is from nothing to a running Python, with no pool. Memory is with that Python idle.
func BenchmarkTiers(b *testing.B) {
	const rounds = 7
	b.Run("host", func(b *testing.B) {
		var costs tierCosts
		for range rounds {
			measureHost(b, &costs)
		}
		costs.report(b)
	})
	for _, tier := range []struct {
		name  string
		start func(*testing.B) *gt.Gateway
	}{
		{"container", func(b *testing.B) *gt.Gateway { return spawn(b, onOCI, 0) }},
		{"gvisor", func(b *testing.B) *gt.Gateway { return spawn(b, onOCIGVisor, 0) }},
		{"microvm-emulated", func(b *testing.B) *gt.Gateway { return gt.Spawn(b, gt.NewVMState(b, gt.Options{}), "--pool", "0") }},
	} {
		b.Run(tier.name, func(b *testing.B) {
			g := tier.start(b)
			var costs tierCosts
			for range rounds {
				measureTier(b, g, &costs)
			}
			costs.report(b)
		})
	}
}

func measureHost(b *testing.B, costs *tierCosts) {
	python := exec.Command(hostPython, "-I", "-c", residentPython)
	_, err := python.StdinPipe()
	gt.Must(b, err)
	stdout, err := python.StdoutPipe()
	gt.Must(b, err)
	costs.start.time(b, func() error {
		if err := python.Start(); err != nil {
			return err
		}
		_, err := stdout.Read(make([]byte, 1))
		return err
	})
	costs.memory = append(costs.memory, memoryMiB(b, python.Process.Pid, "VmRSS"))
	costs.teardown.time(b, func() error {
		err := python.Process.Kill()
		_ = python.Wait() // it was killed
		return err
	})
	files := exec.Command(hostPython, "-I", "-c", fileWork)
	files.Dir, err = os.MkdirTemp("/dev/shm", "bench") // in memory, as a workspace is
	gt.Must(b, err)
	defer os.RemoveAll(files.Dir)
	out, err := files.Output()
	gt.Must(b, err)
	costs.addFileWork(b, string(out))
}

func measureTier(b *testing.B, g *gt.Gateway, costs *tierCosts) {
	var id string
	run := func(request client.Request) string {
		response, err := g.Agent.Exec(b.Context(), id, request)
		gt.Must(b, err)
		return response.Result.Stdout
	}
	costs.start.time(b, func() error {
		// A whole CPU, so that the figures show the tier and not the profile's share.
		created, err := g.Agent.CreateSandbox(b.Context(), client.Request{Limits: client.Limits{CPUs: new(1.0)}})
		if err == nil {
			id = created.Sandbox.ID
			run(client.Request{Command: []string{"python3", "-I", "-c", "import os, time\nif not os.fork(): time.sleep(600)\nos._exit(0)"}})
		}
		return err
	})
	costs.memory = append(costs.memory, cgroupMiB(b, g.Containers()[0]))
	costs.addFileWork(b, run(client.Request{Language: "python", Code: fileWork}))
	costs.teardown.time(b, func() error { return g.Agent.DeleteSandbox(b.Context(), id) })
}
