package docker_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestAssumedFactsComeFromTheOptionsAndTheEnvironment(t *testing.T) {
	withoutEngineSettings(t)
	dir := must(filepath.EvalSymlinks(t.TempDir()))
	socket, link, other := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c")
	if err := os.WriteFile(socket, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(socket, link); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		host, variable string
		sockets        []string
	}{
		"no address":          {"", "", nil},
		"the variable":        {"", "unix://" + other, []string{other}},
		"the option outranks": {"unix://" + socket, "unix://" + other, []string{socket}},
		"a link is resolved":  {"unix://" + link, "", []string{socket, link}},
		"TCP has no socket":   {"tcp://engine.test:2375", "", []string{}},
	} {
		t.Setenv("DOCKER_HOST", c.variable)
		got := docker.Assumed(docker.Options{Host: c.host, Runtimes: map[string]string{"microvm": "kata", "gvisor": "", "container": "crun"}})
		want := runner.Facts{Sockets: c.sockets, UserNamespace: "host", KeptDisks: []string{"container"}, Tiers: []string{"container", "microvm"}, Overheads: map[string]runner.Overhead{
			"container": runner.DefaultOverhead("container"), "microvm": runner.DefaultOverhead("microvm"),
		}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// The real engine listens only on its socket, so a server that answers every call with {} stands in for it.
func TestPlainAddressIsSetOnlyForTCPWithoutTLS(t *testing.T) {
	newServer := func(t *testing.T) *httptest.Server {
		t.Setenv("DOCKER_CERT_PATH", "")
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
		t.Cleanup(server.Close)
		return server
	}
	check := func(t *testing.T, host, want string) {
		engine := must(docker.Open(docker.Options{Host: host, Gateway: "test"}))
		defer engine.Close()
		if facts, err := engine.Facts(t.Context()); err != nil || facts.PlainAddress != want {
			t.Errorf("got %q, %v; want %q", facts.PlainAddress, err, want)
		}
	}
	t.Run("TCP", func(t *testing.T) {
		server := newServer(t)
		server.Start()
		host := "tcp://" + server.Listener.Addr().String()
		check(t, host, host)
	})
	t.Run("socket", func(t *testing.T) {
		server, socket := newServer(t), filepath.Join(t.TempDir(), "s")
		server.Listener.Close()
		server.Listener = must(net.Listen("unix", socket))
		server.Start()
		check(t, "unix://"+socket, "")
	})
	t.Run("TLS", func(t *testing.T) {
		server, dir := newServer(t), t.TempDir()
		server.StartTLS()
		certificate := &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}
		key := &pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey))}
		for name, block := range map[string]*pem.Block{"ca.pem": certificate, "cert.pem": certificate, "key.pem": key} {
			if err := os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		t.Setenv("DOCKER_CERT_PATH", dir)
		check(t, "tcp://"+server.Listener.Addr().String(), "")
	})
}

// The tests' engine has neither option, so a server stands in for those that do.
func TestTheUserNamespaceComesFromTheSecurityOptions(t *testing.T) {
	t.Setenv("DOCKER_CERT_PATH", "")
	for option, want := range map[string]string{"name=cgroupns": "host", "name=userns": "shared", "name=rootless": "shared"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"SecurityOptions": [%q]}`, option)
		}))
		t.Cleanup(server.Close)
		engine := must(docker.Open(docker.Options{Host: "tcp://" + server.Listener.Addr().String(), Gateway: "test"}))
		t.Cleanup(func() { engine.Close() })
		if facts, err := engine.Facts(t.Context()); err != nil || facts.UserNamespace != want {
			t.Errorf("%s: got %q, %v; want %q", option, facts.UserNamespace, err, want)
		}
	}
}

func TestAPrivateUserNamespaceIsRefused(t *testing.T) {
	launch := enginetest.Launch(t, runner.IsolationContainer)
	launch.Container.Namespaces.User = runner.UserNamespacePrivate
	_, err := enginetest.Open(t, docker.Options{}).Start(t.Context(), launch)
	if !errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), `admitted with the user namespace "private"`) {
		t.Errorf("got %v", err)
	}
}
