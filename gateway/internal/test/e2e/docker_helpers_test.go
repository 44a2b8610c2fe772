package e2e

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/dockerproxy"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/signing"
)

// dockerImage is signed in every gateway of these tests, under the name in the recorded bodies.
// It holds busybox, and its command is "sh".
const dockerImage = "example/python:1"

// dockerBusybox makes a small image with busybox and some files.
func dockerBusybox(t testing.TB, config v1.Config, files map[string]string) v1.Image {
	t.Helper()
	path, err := exec.LookPath("busybox")
	gt.Must(t, err)
	program, err := os.ReadFile(path)
	gt.Must(t, err)
	parsed, err := elf.NewFile(bytes.NewReader(program))
	gt.Must(t, err)
	if parsed.Section(".interp") != nil {
		t.Fatalf("%s is not static; install busybox-static", path)
	}
	entries := []dockerEntry{{Name: "bin/", Type: tar.TypeDir}, {Name: "bin/busybox", Content: string(program)}}
	for name := range strings.FieldsSeq("sh cat df echo env grep head hostname id ln ls mkdir mkfifo ps pwd rm sleep stty tee touch true tty yes") {
		entries = append(entries, dockerEntry{Name: "bin/" + name, Type: tar.TypeSymlink, Link: "busybox"})
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entries = append(entries, dockerEntry{Name: filepath.Dir(name) + "/", Type: tar.TypeDir}, dockerEntry{Name: name, Content: files[name]})
	}
	archive := dockerTar(t, entries...)
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(archive)), nil })
	gt.Must(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	gt.Must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	gt.Must(t, err)
	return image
}

type dockerEntry struct {
	Name, Content, Link string
	Type                byte
}

func dockerTar(t testing.TB, entries ...dockerEntry) string {
	t.Helper()
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		gt.Must(t, w.WriteHeader(&tar.Header{Name: e.Name, Typeflag: e.Type, Linkname: e.Link, Size: int64(len(e.Content)), Mode: 0o755}))
		_, err := io.WriteString(w, e.Content)
		gt.Must(t, err)
	}
	gt.Must(t, w.Close())
	return archive.String()
}

func dockerSign(t testing.TB, dir, name string, image v1.Image) {
	t.Helper()
	_, err := signing.OpenStore(filepath.Join(dir, "images")).Sign(context.Background(), name, image, filepath.Join(dir, "keys/image.key"))
	gt.Must(t, err)
}

func dockerState(t testing.TB, data string) string {
	t.Helper()
	return dockerStateWith(t, "", data)
}

// dockerStateWith also takes the whole of config.yaml.
func dockerStateWith(t testing.TB, config, data string) string {
	t.Helper()
	dir := gt.NewState(t, gt.Options{Config: config})
	if data != "" {
		gt.WriteFile(t, dir+"/policies/data.yaml", data)
	}
	dockerSign(t, dir, dockerImage, dockerBusybox(t, v1.Config{Cmd: []string{"sh"}}, map[string]string{"app/data.txt": "from the image\n"}))
	return dir
}

// dockerDoor is a gateway's door, as one token's holder has it.
type dockerDoor struct {
	*gt.Gateway
	token, socket string
	// program is the docker command to run.
	program string
}

// dockerStart serves a gateway with the given policy data.
func dockerStart(t testing.TB, data string) dockerDoor {
	t.Helper()
	g := gt.Serve(t, dockerState(t, data), gateway.ServeOptions{Pool: new(0)})
	return dockerProxy(t, g, g.Agent)
}

// dockerSocketPath is short enough for a socket, which a test's own folder need not be.
func dockerSocketPath(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "door")
	gt.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "proxy.sock")
}

func dockerProxy(t testing.TB, g *gt.Gateway, holder *client.Client) dockerDoor {
	t.Helper()
	d := dockerDoor{Gateway: g, token: holder.Token, socket: dockerSocketPath(t), program: "docker"}
	listener, err := net.Listen("unix", d.socket)
	gt.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- dockerproxy.Serve(ctx, holder, listener) }()
	t.Cleanup(func() {
		cancel()
		gt.Must(t, <-ended)
	})
	return d
}

// command runs a program whose DOCKER_HOST is the door.
func (d dockerDoor) command(t testing.TB, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DOCKER_") })
	cmd.Env = append(cmd.Env, "DOCKER_HOST=unix://"+d.socket, "DOCKER_CONFIG="+filepath.Dir(d.socket))
	cmd.WaitDelay = time.Second
	return cmd
}

func (d dockerDoor) try(t *testing.T, stdin string, args ...string) printed {
	t.Helper()
	cmd := d.command(t, d.program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return capture(t, cmd)
}

// must returns the trimmed output of a docker command that has to succeed.
func (d dockerDoor) must(t *testing.T, args ...string) string {
	t.Helper()
	got := d.try(t, "", args...)
	if got.code != 0 {
		t.Fatalf("docker %q: %+v", args, got)
	}
	return strings.TrimSpace(got.stdout)
}

// fails checks that a docker command fails and says all of these things.
func (d dockerDoor) fails(t *testing.T, args []string, says ...string) printed {
	t.Helper()
	got := d.try(t, "", args...)
	if got.code == 0 {
		t.Errorf("docker %q succeeded: %+v", args, got)
	}
	dockerWantText(t, got.stderr, says...)
	return got
}

func dockerWantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// dockerWant compares all that a command printed, but for the warnings of a create.
func dockerWant(t *testing.T, got, want printed) {
	t.Helper()
	for strings.HasPrefix(got.stderr, "WARNING: ") {
		_, got.stderr, _ = strings.Cut(got.stderr, "\n")
	}
	if got != want {
		t.Errorf("got code %d, stdout %.300q and stderr %.600q; want %d, %.300q and %q", got.code, got.stdout, got.stderr, want.code, want.stdout, want.stderr)
	}
}

func dockerEqual(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// call goes to the gateway itself, and checks the status.
func (d dockerDoor) call(t *testing.T, status int, method, path, body string) gt.Answer {
	t.Helper()
	answer := d.Do(d.token, method, "/docker"+path, body)
	if answer.Status != status {
		t.Fatalf("%s %s: got %d %s, want %d", method, path, answer.Status, answer.Body, status)
	}
	return answer
}

func (d dockerDoor) create(t *testing.T, path, body string) string {
	t.Helper()
	return fromJSON[struct{ ID string }](t, d.call(t, http.StatusCreated, http.MethodPost, path, body).Body).ID
}

func dockerBody(members string, cmd ...string) string {
	args, _ := json.Marshal(cmd)
	return fmt.Sprintf(`{%s"Image": %q, "Cmd": %s}`, members, dockerImage, args)
}

// dockerConn is a connection to the proxy's socket.
type dockerConn struct {
	*net.UnixConn
	reader *bufio.Reader
}

// send writes a POST, and whatever follows it, in one write.
func (d dockerDoor) send(t *testing.T, path string, upgrade bool, body, after string) dockerConn {
	t.Helper()
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.socket, Net: "unix"})
	gt.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	gt.Must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	headers := map[bool]string{true: "Connection: Upgrade\r\nUpgrade: tcp\r\n"}[upgrade]
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: docker\r\n%sContent-Length: %d\r\n\r\n%s%s", path, headers, len(body), body, after)
	gt.Must(t, err)
	return dockerConn{conn, bufio.NewReader(conn)}
}

// head reads an answer's head, and returns its first line.
func (c dockerConn) head(t *testing.T) (status string) {
	t.Helper()
	for {
		line, err := c.reader.ReadString('\n')
		gt.Must(t, err)
		if line == "\r\n" {
			return status
		} else if status == "" {
			status = strings.TrimSpace(line)
		}
	}
}

// await reads up to a line that holds text.
func (c dockerConn) await(t *testing.T, text string) {
	t.Helper()
	for line := ""; !strings.Contains(line, text); {
		var err error
		line, err = c.reader.ReadString('\n')
		gt.Must(t, err)
	}
}

// output reads frames to the end.
func (c dockerConn) output(t *testing.T) (stdout, stderr string) {
	t.Helper()
	frames, err := io.ReadAll(c.reader)
	gt.Must(t, err)
	var streams [3]string
	for len(frames) > 0 {
		end := 8 + binary.BigEndian.Uint32(frames[4:])
		streams[frames[0]], frames = streams[frames[0]]+string(frames[8:end]), frames[end:]
	}
	return streams[1], streams[2]
}
