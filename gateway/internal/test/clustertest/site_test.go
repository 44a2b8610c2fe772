//go:build cluster

package clustertest

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

const (
	repositoryRoot = "../../../.."
	serviceName    = "sallyport.sallyport.svc"
)

// site is a deployed gateway.
type site struct {
	dir, image string
	// replicas are the addresses of the ready Pods behind the Service.
	replicas []string
	// upstream is a host and port that policy lets sandboxes reach.
	upstream string
	// keyed is another, for which the gateway has the secret whose value is key.
	keyed, key     string
	agent, auditor string
	http           *http.Client
	// nodePulled says that a node has asked the private registry for the sandbox image, with its password.
	nodePulled atomic.Bool
}

// shell runs a script from the repository's root.
func shell(t testing.TB, script string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir, cmd.Stderr = repositoryRoot, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// example returns the fenced block of a page that holds some text, with this cluster's registry in it.
func example(t testing.TB, page, holding string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repositoryRoot, "docs", page))
	gt.Must(t, err)
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if strings.Contains(block[1], holding) {
			return strings.NewReplacer("registry.example/team/sandbox@sha256:DIGEST", os.Getenv("SANDBOX_IMAGE"),
				"registry.example/team", os.Getenv("REGISTRY")).Replace(block[1])
		}
	}
	t.Fatalf("%s has no block with %q", page, holding)
	return ""
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited too long until %s", what)
		}
	}
}

// The test cluster has no DNS.
const withoutDNS = `
patches:
  - target: {kind: Deployment}
    patch: '[{"op": "add", "path": "/spec/template/spec/hostAliases", "value": [{"ip": "10.96.0.1", "hostnames": ["kubernetes.default.svc"]}]}]'
`

// deploy follows the manual, in the state folder that .ci/cluster-test made. Its policy accepts nothing unenforced.
func deploy(t testing.TB) *site {
	if os.Getenv("CLUSTER_DIR") == "" || os.Getenv("SANDBOX_IMAGE") == "" {
		t.Fatal(`there is no test cluster; run "make test-cluster"`)
	}
	s := &site{dir: os.Getenv("SALLYPORT_DIR"), image: os.Getenv("REGISTRY") + "/gateway:1", upstream: serveUpstream(t)}
	// BusyBox is the base, as it is of Alpine. The engine is outside the cluster's network, so sallyport does the pushing.
	shell(t, `mkdir "$2/bin" "$2/tmp"; chmod 1777 "$2/tmp"; chmod 755 "$2"
		cp "$(command -v busybox)" "$2/bin"
		for name in sh mkdir cp; do ln -s busybox "$2/bin/$name"; done
		base=$(tar -c -C "$2" . | docker import -)
		docker build -q -f docs/deploy/kubernetes/Dockerfile --build-arg BASE="$base" -t "$1" bin
		sallyport image sign --push "$1"
		docker rmi "$1"`, s.image, t.TempDir())
	s.makeCertificate(t)
	s.write(t, "config.yaml", example(t, "kubernetes.md", "sandbox_image:")+
		strings.TrimPrefix(example(t, "kubernetes.md", "image_pull_secrets:"), "kubernetes:\n")+example(t, "identity.md", "name: cluster")+
		s.serveKeyed(t)+fmt.Sprintf("pool: 1\negress: {ca: keys/upstream.pem, hosts: {upstream.test: %s}}\n", os.Getenv("CLUSTER_ADDRESS")))
	s.write(t, "policies/data.yaml", "accept_unenforced: []\n")
	overlay := strings.Replace(example(t, "kubernetes.md", "secretGenerator:"), "keys/log.key, ", "keys/log.key, keys/forge.token, keys/upstream.pem, ", 1)
	s.write(t, "kustomization.yaml", s.withCredentials(t, overlay)+withoutDNS)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(shell(t, `kubectl get pods -A -o wide; kubectl -n sallyport get events | tail -n 20
				kubectl -n sallyport logs -l app.kubernetes.io/name=sallyport --all-containers --prefix --tail 40 || true`))
		}
		shell(t, `kubectl -n sallyport delete --ignore-not-found --wait=false deployment sallyport`)
	})
	shell(t, strings.Replace(example(t, "kubernetes.md", "kubectl apply -k"), "rollout status", "rollout status --timeout 4m", 1))
	s.findReplicas(t)
	s.agent = shell(t, `sallyport token create --role agent --name "$1"`, "agent-"+strings.ToLower(rand.Text()))
	s.auditor = shell(t, `sallyport token create --role auditor --name "$1"`, "auditor-"+strings.ToLower(rand.Text()))
	return s
}

func (s *site) write(t testing.TB, name, content string) {
	gt.WriteFile(t, filepath.Join(s.dir, name), content)
}

func (s *site) findReplicas(t testing.TB) {
	eventually(t, "the Service has two replicas", func() bool {
		s.replicas = strings.Fields(shell(t, `kubectl -n sallyport get endpointslices -o json |
			jq -r '.items[] | .ports[0].port as $port | .endpoints[]? | select(.conditions.ready) | "\(.addresses[0]):\($port)"'`))
		return len(s.replicas) == 2
	})
}

func (s *site) makeCertificate(t testing.TB) {
	certificate := shell(t, `cd "$SALLYPORT_DIR/keys"
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=sallyport \
			-addext "subjectAltName=DNS:$1" -keyout tls.key -out tls.crt
		cat tls.crt`, serviceName)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate))
	s.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serviceName}}}
}

func serveUpstream(t testing.TB) string {
	server, name := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, caller)
	})
	server.Start()
	return name
}

// newUpstream returns a server that is yet to be started, and the host and port by which the gateway reaches it.
func newUpstream(t testing.TB, handler http.HandlerFunc) (*httptest.Server, string) {
	server := httptest.NewUnstartedServer(handler)
	listener, err := net.Listen("tcp", os.Getenv("CLUSTER_ADDRESS")+":0")
	gt.Must(t, cmp.Or(err, server.Listener.Close()))
	server.Listener = listener
	t.Cleanup(server.Close)
	return server, fmt.Sprint("upstream.test:", listener.Addr().(*net.TCPAddr).Port)
}

func (s *site) at(replica int, token string) *client.Client {
	return &client.Client{URL: "https://" + s.replicas[replica], Token: token, HTTP: s.http}
}

func python(code string) client.Request {
	return client.Request{Language: "python", Code: code, Limits: client.Limits{Timeout: "1m"}}
}

// accept changes the policy of the running replicas. The test cluster may have cgroup v1.
func (s *site) accept(t testing.TB) {
	s.write(t, "policies/data.yaml", strings.Replace(example(t, "kubernetes.md", "accept_unenforced:"), "[", "[cgroup_namespace, ", 1)+
		fmt.Sprintf("defaults: {secrets: [forge], egress: [%q, %q], private_addresses: [%s/32]}\n", s.upstream, s.keyed, os.Getenv("CLUSTER_ADDRESS")))
	shell(t, `kubectl apply -k "$SALLYPORT_DIR"`)
	eventually(t, "both replicas have the new policy", func() bool {
		// A change to a Pod has its node update the ConfigMaps at once.
		shell(t, `kubectl -n sallyport annotate pods --all --overwrite nudge="$1"`, rand.Text())
		first, err := s.at(0, s.agent).Check(t.Context(), python("pass"))
		gt.Must(t, err)
		second, err := s.at(1, s.agent).Check(t.Context(), python("pass"))
		gt.Must(t, err)
		return first.Allow && second.Allow
	})
}
