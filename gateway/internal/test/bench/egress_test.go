package bench

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// egressClient reaches one server under two names: "opened" has a secret, and "tunnel" is relayed unread. The two take turns.
const egressClient = `
import http.client, json, os, ssl, statistics, sys, time, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"])
context = ssl.create_default_context()
context.load_verify_locations("ca.pem")
buffer, GIB = bytearray(1 << 20), 1 << 30

def connect(name):
    conn = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
    conn.set_tunnel(name + ".example.org", int(sys.argv[1]))
    return conn

def ask(name, conn, size, upload=0):
    headers = {"Authorization": "Bearer " + (os.environ["KEY"] if name == "opened" else "none"), "Content-Length": str(upload)}
    conn.request("POST", f"/files/{time.time_ns()}?size={size}", (buffer for _ in range(upload >> 20)), headers)
    response, got = conn.getresponse(), 0
    while n := response.readinto(buffer):
        got += n
    assert (response.status, got) == (200, size), (response.status, response.reason, got)

def measure(rounds, work):
    times = {"opened": [], "tunnel": []}
    for _ in range(rounds):
        for name in times:
            start = time.perf_counter()
            work(name)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}

kept = {name: connect(name) for name in ("opened", "tunnel")}
def anew(name, *args):
    conn = connect(name)
    ask(name, conn, *args)
    conn.close()

print(json.dumps({
    "request": lambda: measure(2000, lambda name: ask(name, kept[name], 1000)),
    "connection": lambda: measure(200, lambda name: anew(name, 1000)),
    "download": lambda: measure(3, lambda name: anew(name, GIB)),
    "upload": lambda: measure(3, lambda name: anew(name, 0, GIB)),
}[sys.argv[2]]()))
`

// serveBytes answers with as many random bytes as it is asked for, if the request has one of the keys.
func serveBytes(value string) http.HandlerFunc {
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block)
	return func(w http.ResponseWriter, r *http.Request) {
		if key := r.Header.Get("Authorization"); key != "Bearer "+value && key != "Bearer none" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		size, _ := strconv.Atoi(r.URL.Query().Get("size"))
		w.Header().Set("Content-Length", strconv.Itoa(size))
		for ; size > 0; size -= len(block) {
			_, _ = w.Write(block[:min(size, len(block))])
		}
	}
}

// BenchmarkOpenedConnection compares a host that has a secret with one behind a plain tunnel, from Python in a sandbox.
func BenchmarkOpenedConnection(b *testing.B) {
	b.Run("HTTP2", func(b *testing.B) { measureOpened(b, true) })
	b.Run("HTTP1", func(b *testing.B) { measureOpened(b, false) })
}

func measureOpened(b *testing.B, http2 bool) {
	value := rand.Text() + "0123456789abcd"
	hosts, err := authority.New([]string{"opened.example.org", "tunnel.example.org"}, time.Now().Add(time.Hour))
	gt.Must(b, err)
	server := httptest.NewUnstartedServer(serveBytes(value))
	server.TLS = &tls.Config{
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return hosts.Leaf(hello.ServerName) },
	}
	if http2 {
		server.EnableHTTP2, server.TLS.NextProtos = true, []string{"h2", "http/1.1"}
	}
	server.StartTLS()
	defer server.Close()
	port := strconv.Itoa(server.Listener.Addr().(*net.TCPAddr).Port)
	opened, tunnel := "opened.example.org:"+port, "tunnel.example.org:"+port
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hosts.Certificate().Raw}))
	g := gt.Spawn(b, gt.NewState(b, gt.Options{
		Config: onOCI + fmt.Sprintf("secrets: {key: {file: keys/key, env: KEY, hosts: [%q]}}\n", opened) +
			"egress: {ca: keys/ca.pem, sent: 8GiB, received: 8GiB, hosts: {opened.example.org: 127.0.0.1, tunnel.example.org: 127.0.0.1}}\n",
		Files: map[string]string{
			"keys/key": value, "keys/ca.pem": ca,
			"policies/data.yaml": fmt.Sprintf(`defaults: {secrets: [key], private_addresses: [127.0.0.0/8], egress: [%q, {host: %q, methods: [POST], paths: ["/files/**"]}]}`, tunnel, opened),
		},
	}), "--pool", "0")
	measure := func(what string) (ms struct{ Opened, Tunnel float64 }) {
		response, err := g.Agent.Run(b.Context(), client.Request{
			Command: []string{"python3", "client.py", port, what}, Profile: "build", Egress: []string{opened, tunnel}, Secrets: []string{"key"},
			Files: []client.File{{Path: "client.py", Content: egressClient}, {Path: "ca.pem", Content: ca}},
		})
		gt.Must(b, err)
		if err := json.Unmarshal([]byte(response.Result.Stdout), &ms); err != nil {
			b.Fatalf("%v: %+v", err, response.Result)
		}
		return ms
	}
	request, connection := measure("request"), measure("connection")
	logStages(b, g)
	before := memoryMiB(b, g.PID, "VmHWM")
	download, upload := measure("download"), measure("upload")
	report(b, map[string]float64{
		"request-ms": request.Opened, "request-added-ms": request.Opened - request.Tunnel,
		"new-connection-ms": connection.Opened, "new-connection-added-ms": connection.Opened - connection.Tunnel,
		"download-MiB/s": 1024e3 / download.Opened, "download-x-tunnel": download.Tunnel / download.Opened,
		"upload-MiB/s": 1024e3 / upload.Opened, "upload-x-tunnel": upload.Tunnel / upload.Opened,
		"peak-before-MiB": before, "peak-after-MiB": memoryMiB(b, g.PID, "VmHWM"),
	})
}
