package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// hostPython is the system's own, since a version manager's shim would add its start-up time.
const hostPython = "/usr/bin/python3"

const printTwo = `{"language": "python", "code": "print(2)"}`

// dockerRun starts the arguments of "docker run" with the default profile's flags.
func dockerRun(more ...string) []string {
	return append(strings.Fields(`run --rm --network none --ipc none --cap-drop ALL --security-opt no-new-privileges --read-only
		--user 65534:65534 --memory 64m --memory-swap 64m --cpus 0.5 --pids-limit 16 --log-driver none
		--ulimit nofile=64 --ulimit core=0 --workdir /workspace
		--tmpfs /tmp:noexec,nosuid,nodev,size=16m --tmpfs /workspace:noexec,nosuid,nodev,size=16m`), more...)
}

// The configurations that are compared.
var (
	onOCI, onOCIGVisor = gt.OCI("crun"), gt.OCI("runsc")
	onDocker           = "backend: docker\n"
	// onPlainDocker is without the network shortcut, which engines from 28 on do not have.
	onPlainDocker = onDocker + "engine: {plain_network_none: true}\n"
)

// onBackends runs a benchmark on each back end.
func onBackends(b *testing.B, measure func(b *testing.B, config string)) {
	b.Run("oci", func(b *testing.B) { measure(b, onOCI) })
	b.Run("docker", func(b *testing.B) { measure(b, onDocker) })
}

// spawn starts the real binary, with quotas that do not get in the way.
func spawn(b *testing.B, config string, pool int) *gt.Gateway {
	b.Helper()
	const quotas = "defaults: {rate: 1000000, burst: 1000000, containers: 1000, memory: 128GiB}\n"
	dir := gt.NewState(b, gt.Options{Config: config, Files: map[string]string{"policies/data.yaml": quotas}})
	g := gt.Spawn(b, dir, "--pool", strconv.Itoa(pool))
	settle(b, g, pool)
	return g
}

// settle waits until the pool is full and nothing is being removed.
func settle(b *testing.B, g *gt.Gateway, pool int) {
	b.Helper()
	gt.Eventually(b, "a full pool", func() bool {
		return g.Metric("sallyport_pool_ready") == float64(pool) && g.Metric("sallyport_pool_removing") == 0
	})
	time.Sleep(100 * time.Millisecond)
}

// poster sends requests on one kept connection. It is as light as a client can be, since it shares the server's CPUs.
type poster struct {
	conn   net.Conn
	reader *bufio.Reader
	// headers are whole lines.
	headers string
	reply   bytes.Buffer
}

func newPoster(b *testing.B, url, token string) *poster {
	b.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	gt.Must(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return &poster{conn: conn, reader: bufio.NewReader(conn), headers: "Authorization: Bearer " + token + "\r\nContent-Type: application/json\r\n"}
}

// post fails unless the answer is a 200 that holds want.
func (p *poster) post(path, body, want string) error {
	const format = "POST %s HTTP/1.1\r\nHost: localhost\r\n%sContent-Length: %d\r\n\r\n%s"
	if _, err := fmt.Fprintf(p.conn, format, path, p.headers, len(body), body); err != nil {
		return err
	}
	response, err := http.ReadResponse(p.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	p.reply.Reset()
	if _, err := io.Copy(&p.reply, response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK || !bytes.Contains(p.reply.Bytes(), []byte(want)) {
		return fmt.Errorf("want %s, got %s %.500s", want, response.Status, &p.reply)
	}
	return nil
}

// command fails unless the program prints want.
func command(want, name string, args ...string) error {
	out, err := exec.Command(name, args...).Output()
	if err == nil && string(out) != want {
		err = fmt.Errorf("%s printed %q", name, out)
	}
	return err
}

// samples are measurements, in milliseconds unless they say otherwise.
type samples []float64

func (s *samples) time(b *testing.B, work func() error) {
	b.Helper()
	start := time.Now()
	gt.Must(b, work())
	*s = append(*s, float64(time.Since(start))/float64(time.Millisecond))
}

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

// sustain has each client work without pause for a time, and returns the rate a second.
func sustain(b *testing.B, clients int, length time.Duration, newClient func() func(n int) error) float64 {
	b.Helper()
	var started atomic.Int64
	var all sync.WaitGroup
	start := time.Now()
	for range clients {
		work := newClient()
		all.Go(func() {
			for time.Since(start) < length {
				if err := work(int(started.Add(1))); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	return float64(started.Load()) / time.Since(start).Seconds()
}

// memoryMiB reads a field of a process's status: VmRSS now, or VmHWM at its peak.
func memoryMiB(b *testing.B, pid int, field string) float64 {
	b.Helper()
	return readNumber(b, fmt.Sprintf("/proc/%d/status", pid), field+":") / 1024
}

// cgroupMiB reads the memory, the kernel's included, that is charged to a container of the oci back end.
func cgroupMiB(b *testing.B, container string) float64 {
	b.Helper()
	if cgroup, v1 := strings.CutPrefix(container, "/sys/fs/cgroup/pids"); v1 {
		return readNumber(b, "/sys/fs/cgroup/memory"+cgroup+"/memory.usage_in_bytes", "") / (1 << 20)
	}
	return readNumber(b, container+"/memory.current", "") / (1 << 20)
}

// readNumber returns the number that follows a label in one of the kernel's files.
func readNumber(b *testing.B, path, label string) (number float64) {
	b.Helper()
	text, err := os.ReadFile(path)
	gt.Must(b, err)
	_, rest, _ := strings.Cut(string(text), label)
	_, err = fmt.Sscan(rest, &number)
	gt.Must(b, err)
	return number
}

// report prints figures by name, in place of the time of the benchmark as a whole.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range figures {
		b.ReportMetric(value, unit)
	}
}
