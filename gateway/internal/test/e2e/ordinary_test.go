package e2e

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// ordinarySite echoes a WebSocket at /ws and a body at /echo, describes a package at /greeting, and else says hello.
func ordinarySite(t *testing.T) egressSite {
	return egressServe(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/ws":
			websocket.Server{Handler: func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }}.ServeHTTP(w, r)
		case "/echo":
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		case "/greeting":
			_, _ = io.WriteString(w, `{"name": "greeting", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "greeting", "version": "1.2.3"}}}`)
		default:
			_, _ = io.WriteString(w, "hello")
		}
	})
}

func TestAWebSocketToAnAllowedHostIsCarried(t *testing.T) {
	t.Parallel()
	site := ordinarySite(t)
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: site.policy("127.0.0.0/8")})
	response, err := g.Agent.Run(t.Context(), site.program(`
def skip_head(reader):
    status = reader.readline().split()[1].decode()
    while reader.readline().strip():
        pass
    return status
kept = []
for target in "http://PLAIN/ws", "/ws":
    proxy = socket.create_connection(urllib.request.getproxies()["http"].removeprefix("http://").split(":"))
    reader = proxy.makefile("rb")
    kept.append(proxy)
    if target == "/ws":
        proxy.sendall(b"CONNECT PLAIN HTTP/1.1\r\n\r\n")
        skip_head(reader)
    proxy.sendall(f"GET {target} HTTP/1.1\r\nHost: PLAIN\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n".encode())
    print(skip_head(reader))
    for _ in range(100):
        proxy.sendall(b"\x81\xe4\0\0\0\0" + b"x" * 100)
        assert reader.read(102) == b"\x81\x64" + b"x" * 100
`))
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, "101\n101\n")
	records, lines := egressLog(t, g, response.Decision.ID)
	if !slices.Equal(lines, slices.Repeat([]string{"allow pkg.example.org at=127.0.0.1 name="}, 2)) {
		t.Fatalf("the log has %q", lines)
	}
	for _, record := range records {
		if record.Sent < 10_600 || record.Sent > 11_000 || record.Received < 10_200 || record.Received > 10_600 {
			t.Errorf("the counts are off: %+v", record)
		}
	}
}

func TestOrdinaryProgramsFindWhatTheyExpect(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 1})
	waitForPool(t, g, 1)
	const cpus = `import os
print(os.cpu_count(), *(os.getenv(name) for name in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOMAXPROCS"]))`
	for _, c := range []struct {
		name, profile, code, want string
		env                       map[string]string
	}{
		{name: "half a CPU", code: cpus, want: "1 1 1 1\n"},
		{name: "two CPUs", profile: "build", code: cpus, want: fmt.Sprintln(min(runtime.NumCPU(), 2), "2 2 2")},
		{name: "the caller's count", code: cpus, env: map[string]string{"OMP_NUM_THREADS": "3"}, want: "1 3 None 1\n"},
		{name: "a process pool", want: "[1, 2]\n", code: `import concurrent.futures
print(list(concurrent.futures.ProcessPoolExecutor(2).map(len, ["a", "bb"])))`},
		{name: "a small /dev/shm that runs nothing", want: "[] True\nEACCES\nENOSPC\n", code: `import errno, os, shutil, subprocess
room = os.statvfs("/dev/shm")
print(os.listdir("/dev/shm"), room.f_blocks * room.f_frsize < 64 << 20)
try:
    subprocess.run(shutil.copy("/bin/true", "/dev/shm"))
except OSError as error:
    print(errno.errorcode[error.errno])
try:
    with open("/dev/shm/full", "wb", buffering=0) as file:
        for _ in range(1024):
            file.write(bytes(64 << 10))
except OSError as error:
    print(errno.errorcode[error.errno])`},
		{name: "a name, a home and a host", want: "True True 127.0.0.1\n", code: `import grp, os, pwd, socket
user = pwd.getpwuid(os.getuid())
open(user.pw_dir + "/note", "w").close()
print(bool(user.pw_name and grp.getgrgid(os.getgid()).gr_name), user.pw_dir == os.environ["HOME"], socket.gethostbyname(socket.gethostname()))`},
	} {
		t.Run(strings.ReplaceAll(c.name, "/", " "), func(t *testing.T) {
			request := patient(python(c.code))
			request.Profile, request.Env = c.profile, c.env
			wantExit(t, mustRun(t, g.Agent, request), 0, c.want)
		})
	}
}

func TestOptionsThatWereGivenComeAfterTheProxys(t *testing.T) {
	t.Parallel()
	site := ordinarySite(t)
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: site.policy("")})
	show := shell(`echo "${NODE_OPTIONS-unset}"; echo "${JAVA_TOOL_OPTIONS-unset}"; ls /dev/shm/.sallyport || true`)
	wantExit(t, mustRun(t, g.Agent, show), 0, "unset\nunset\n")
	id := createSandbox(t, g.Agent, client.Request{Egress: []string{site.plain}, Env: map[string]string{"NODE_OPTIONS": "--no-warnings"}})
	show.Env = map[string]string{"JAVA_TOOL_OPTIONS": "-Dhttp.proxyPort=1"}
	wantExit(t, mustExec(t, g.Agent, id, show), 0, "--require=/dev/shm/.sallyport/proxy.cjs --no-warnings\n"+
		"-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=3128 -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128 -Dhttp.proxyPort=1\nproxy.cjs\n")
}
