//go:build cluster

package kube_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/backendtest"
	"github.com/sallyport-dev/sallyport/runner/kube"
)

const namespace = "sallyport-sandboxes"

// The tests that change the whole cluster do not run in parallel.
// The back end has only the rights that the manifests give it.
func TestMain(m *testing.M) {
	const setUp = `
kubectl apply -f ../../docs/deploy/kubernetes/sandboxes.yaml -f ../../docs/deploy/kubernetes/access.yaml
until kubectl -n sallyport-sandboxes get serviceaccount default; do sleep 0.2; done
cp "$KUBECONFIG" "$CLUSTER_DIR/gateway.kubeconfig"
kubectl --kubeconfig "$CLUSTER_DIR/gateway.kubeconfig" config set-credentials test --token "$(kubectl -n sallyport create token sallyport)"`
	if decision := os.Getenv(doomedVariable); decision != "" {
		fmt.Println(doomedGateway(decision))
		os.Exit(1)
	}
	if os.Getenv("CLUSTER_DIR") == "" || os.Getenv("SANDBOX_IMAGE") == "" {
		fmt.Println(`there is no test cluster; run "make test-cluster"`)
		os.Exit(1)
	}
	if out, err := exec.Command("sh", "-ec", setUp).CombinedOutput(); err != nil {
		fmt.Printf("%s%v\n", out, err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func command(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v: %s", args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return command(t, "", append([]string{"kubectl", "-n", namespace}, args...)...)
}

func apply(t *testing.T, manifest string) {
	t.Helper()
	command(t, manifest, "kubectl", "apply", "-f", "-")
	t.Cleanup(func() { command(t, manifest, "kubectl", "delete", "--ignore-not-found", "-f", "-") })
}

// podsOf returns one field of each Pod that was started for a decision.
func podsOf(t *testing.T, decision, field string) []string {
	t.Helper()
	return strings.Fields(kubectl(t, "get", "pods", "-o",
		fmt.Sprintf(`jsonpath={.items[?(@.metadata.annotations.dev\.sallyport/decision==%q)].%s}`, decision, field)))
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(300 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited too long until %s\n%s", what, kubectl(t, "get", "pods,nodes", "-o", "wide"))
		}
	}
}

func imageIn(variable string) runner.Image {
	repository, digest, _ := strings.Cut(os.Getenv(variable), "@")
	return runner.Image{Repository: repository, Manifest: digest, Config: digest} // a node uses only the manifest's
}

// watched is a back end whose canaries run until the test ends.
type watched struct {
	*kube.Cluster
	mu      sync.Mutex
	results map[string]error // the last, by node
}

func options() kube.Options {
	return kube.Options{Namespace: namespace, Kubeconfig: filepath.Join(os.Getenv("CLUSTER_DIR"), "gateway.kubeconfig")}
}

func watch(t *testing.T, o kube.Options) *watched {
	t.Helper()
	cluster, err := kube.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	w := &watched{Cluster: cluster, results: map[string]error{}}
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		cluster.Watch(t.Context(), func(_ context.Context, node, _ string) (runner.Canary, error) {
			return runner.Canary{Decision: "canary", Image: imageIn("SANDBOX_IMAGE"), End: func(result error) error {
				t.Logf("canary on %s: %v", node, result)
				w.mu.Lock()
				defer w.mu.Unlock()
				w.results[node] = result
				return nil
			}}, nil
		})
	})
	return w
}

func (w *watched) result(node string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.results[node]
}

func (w *watched) facts(t *testing.T) kube.Status {
	t.Helper()
	facts, err := w.Status(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

func (w *watched) awaitNodes(t *testing.T, nodes ...string) *watched {
	t.Helper()
	eventually(t, fmt.Sprint("the usable nodes are ", nodes), func() bool { return slices.Equal(w.facts(t).Nodes, nodes) })
	return w
}

// launch has the test's name as its decision.
func (w *watched) launch(t *testing.T) runner.Launch {
	return launchFor(t.Name(), w.facts(t))
}

func launchFor(decision string, facts kube.Status) runner.Launch {
	return runner.Launch{Decision: decision, Image: imageIn("SANDBOX_IMAGE"),
		Container: backendtest.PodContainer(facts.Unenforced), Deadline: time.Now().Add(10 * time.Minute)}
}

func onNode(name string) kube.Options {
	o := options()
	o.NodeSelector = map[string]string{"kubernetes.io/hostname": name}
	return o
}

func awaitEnd(t *testing.T, sandbox runner.Sandbox) {
	t.Helper()
	eventually(t, "the sandbox has ended", func() bool {
		select {
		case <-sandbox.Done():
			return true
		default:
			return false
		}
	})
}
