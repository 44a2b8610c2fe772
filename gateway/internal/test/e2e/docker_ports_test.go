package e2e

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// dockerFetch waits for the server at a published address, and checks its answer.
func dockerFetch(t *testing.T, address string) {
	t.Helper()
	gt.Eventually(t, "an answer from "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		gt.Must(t, err)
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET /data.txt HTTP/1.0\r\n\r\n") // a reset means that the server has yet to listen
		answer, _ := io.ReadAll(conn)
		return strings.HasSuffix(string(answer), "from the image\n")
	})
}

func TestDockerPublishedPorts(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "principals: {agent: {ports: true}}\n")
	serve := func(options string) []string {
		return strings.Fields("run " + options + " " + dockerImage + " busybox httpd -f -p 8080 -h /app")
	}
	dockerWantText(t, d.try(t, "", serve("-d --name a -p 8080")...).stderr, "published only on 127.0.0.1")
	address := d.must(t, "port", "a", "8080")
	dockerFetch(t, address)
	dockerEqual(t, d.must(t, "ps", "--format", "{{.Ports}}"), address+"->8080/tcp")

	d.fails(t, serve("--rm -p "+address+":8080"), "cannot publish a port", "address already in use")
	dockerEqual(t, d.must(t, "ps", "-a", "--format", "{{.Names}}"), "a")
	d.must(t, "restart", "a")
	dockerFetch(t, address)

	d.must(t, "stop", "a")
	d.must(t, serve("-d --name b -p "+address+":8080")...)
	dockerFetch(t, address)
	dockerEqual(t, d.must(t, "port", "a"), "")
	dockerWantText(t, d.call(t, http.StatusPreconditionRequired, http.MethodPost, "/containers/a/start", "").Body, "ports [8080]", "docker-proxy")
	answer := d.Do(d.token, http.MethodPost, "/docker/containers/b/forward?port=81", "", "Connection", "Upgrade", "Upgrade", "sallyport-port")
	dockerWantText(t, answer.Body, "ports.admitted")

	d.must(t, "kill", "b")
	gt.Eventually(t, "the port to be free", func() bool {
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
}

func TestDockerDetachingLeavesTheInputOpen(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	const echo = `echo ready; while read line; do echo "got $line." | tee -a /tmp/got; done; echo ended >> /tmp/got`

	// The CLI keeps the keys to itself, and disconnects.
	cmd := d.command(t, d.program, "run", "-it", "--name", "box", dockerImage, "sh", "-c", echo)
	terminal, err := pty.Start(cmd)
	gt.Must(t, err)
	defer terminal.Close()
	dockerConn{reader: bufio.NewReader(terminal)}.await(t, "ready")
	_, err = terminal.WriteString("\x10\x11")
	gt.Must(t, err)
	gt.Must(t, cmd.Wait())

	// Other clients send them.
	exec := d.create(t, "/containers/box/exec", `{"Tty": true, "AttachStdin": true, "AttachStdout": true, "DetachKeys": "ctrl-x", "Cmd": ["sh", "-c", `+strconv.Quote(echo)+`]}`)
	for _, c := range []struct{ path, body, line, keys string }{
		{"/containers/box/attach?stream=1&stdin=1&stdout=1", "", "one", "\x10\x11"},
		{"/containers/box/attach?stream=1&stdin=1&stdout=1&detachKeys=ctrl-a,q", "", "two", "\x01q"},
		{"/exec/" + exec + "/start", `{"Tty": true}`, "three", "\x18"},
	} {
		conn := d.send(t, c.path, true, c.body, c.line+"\n")
		conn.await(t, "got "+c.line+".")
		_, err = io.WriteString(conn, c.keys)
		gt.Must(t, err)
		_, err = io.ReadAll(conn.reader)
		gt.Must(t, err)
	}
	dockerWantText(t, d.call(t, http.StatusOK, http.MethodGet, "/exec/"+exec+"/json", "").Body, `"Running":true`)
	gt.Eventually(t, "the three lines", func() bool { return d.must(t, "exec", "box", "cat", "/tmp/got") == "got one.\ngot two.\ngot three." })
	d.call(t, http.StatusBadRequest, http.MethodPost, "/containers/box/attach?detachKeys=ctrl-none", "")
	dockerEqual(t, d.must(t, "diff", "box"), "")
}
