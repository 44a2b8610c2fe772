package gatewaytest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

// Gateway is a running gateway. It stops when the test ends.
type Gateway struct {
	Dir, URL string
	Admin    *admin.Admin
	// Agent calls it as the principal "agent".
	Agent *client.Client
	// PID is that of a gateway started by [Spawn].
	PID int
	// Stop stops the gateway gracefully, and waits for it.
	Stop func()
	// Kill ends a gateway that [Spawn] started, as "kill -9" does.
	Kill func()
	// Wait waits for a gateway that [Spawn] started to end by itself.
	Wait func() error

	t        testing.TB
	http     *http.Client
	operator lockedBuffer
	monitor  func() string
}

// Start serves a new state folder from this process.
func Start(t testing.TB, o Options) *Gateway {
	t.Helper()
	return Serve(t, NewState(t, o), gateway.ServeOptions{Pool: &o.Pool})
}

// Serve serves an existing state folder from this process, on a free port.
func Serve(t testing.TB, dir string, o gateway.ServeOptions) *Gateway {
	t.Helper()
	g := newGateway(t, dir)
	ctx, cancel := context.WithCancel(context.Background())
	listening, ended := make(chan string, 1), make(chan error, 1)
	o.Listen, o.Listening = "127.0.0.1:0", func(url string) { listening <- url }
	o.ReplayWorker, o.Logger = replayWorker, g.Admin.Logger
	go func() { ended <- gateway.Serve(ctx, g.Dir, o) }()
	select {
	case g.URL = <-listening:
	case err := <-ended:
		cancel()
		t.Fatalf("the gateway did not start: %v", err)
	}
	return g.started(func() error { cancel(); return <-ended })
}

// replayWorker builds the program only for the tests that replay in a gateway.
func replayWorker(ctx context.Context) *exec.Cmd {
	path, err := binary()
	cmd := exec.CommandContext(ctx, path, "replay-worker")
	cmd.Err = errors.Join(err, cmd.Err)
	return cmd
}

// Spawn runs "sallyport serve" on a state folder, on a free port, with more arguments if given.
func Spawn(t testing.TB, dir string, args ...string) *Gateway {
	t.Helper()
	g := newGateway(t, dir)
	cmd := exec.Command(Binary(t), append([]string{"serve", "--dir", dir, "--listen", "127.0.0.1:0"}, args...)...)
	cmd.Stderr = &g.operator
	stdout, err := cmd.StdoutPipe()
	Must(t, err)
	Must(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the gateway did not start: %v", errors.Join(err, cmd.Wait()))
	}
	g.URL, g.PID = strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), cmd.Process.Pid
	g.Wait = cmd.Wait
	g.Kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	return g.started(func() error {
		if cmd.ProcessState != nil {
			return nil
		}
		return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	})
}

func newGateway(t testing.TB, dir string) *Gateway {
	t.Helper()
	g := &Gateway{Dir: dir, t: t, http: &http.Client{
		Transport:     &http.Transport{MaxIdleConnsPerHost: 64},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the operator's log:\n%s", g.OperatorLog())
		}
	})
	var err error
	g.Admin, err = admin.Open(dir, slog.New(slog.NewTextHandler(&g.operator, nil)))
	Must(t, err)
	return g
}

func (g *Gateway) started(stop func() error) *Gateway {
	g.Stop = sync.OnceFunc(func() {
		g.CloseIdleConnections()
		if err := stop(); err != nil {
			g.t.Errorf("stopping the gateway: %v", err)
		}
	})
	g.t.Cleanup(g.Stop)
	g.Agent = g.Client("agent", "agent")
	g.monitor = sync.OnceValue(func() string { return g.Client("monitor", "monitor").Token })
	return g
}

// CloseIdleConnections drops the connections that its clients keep.
func (g *Gateway) CloseIdleConnections() { g.http.CloseIdleConnections() }

// Client returns a client with a new token.
func (g *Gateway) Client(name, role string) *client.Client {
	g.t.Helper()
	token, err := g.Admin.CreateToken(context.Background(), client.TokenRequest{Name: name, Role: role})
	Must(g.t, err)
	return &client.Client{URL: g.URL, Token: token.Secret, HTTP: g.http}
}

// OperatorLog is what the gateway has logged so far.
func (g *Gateway) OperatorLog() string {
	g.operator.mu.Lock()
	defer g.operator.mu.Unlock()
	return g.operator.text.String()
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}
