//go:build cluster

package clustertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/dockerproxy"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/runner"
)

func TestTheDeployedGateway(t *testing.T) {
	s := deploy(t)
	t.Run("nothing runs until the gaps are accepted", s.deniesGaps)
	s.accept(t)
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"runs":              s.runs,
			"a private image":   s.privateImage,
			"a shared sandbox":  s.sharedSandbox,
			"egress":            s.egress,
			"a secret":          s.secret,
			"a service account": s.serviceAccount,
			"from outside":      s.fromOutside,
			"the Docker door":   s.dockerDoor,
			"local commands":    s.localCommands,
			"doctor":            s.doctor,
			"rights":            s.rights,
		} {
			t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
		}
	})
	t.Run("a replica is killed", s.killReplica)
	t.Run("one log verifies", func(t *testing.T) {
		shell(t, `sallyport audit verify --key "$SALLYPORT_DIR/keys/log.pub"`)
		page, err := s.at(0, s.auditor).AuditRecords(t.Context(), audit.Filter{Action: "canary"})
		gt.Must(t, err)
		if passed := slices.DeleteFunc(page.Records, func(r audit.Record) bool { return r.Leaf.Status != "passed" }); len(passed) < 4 {
			t.Errorf("%d canaries are recorded as passed, for two replicas on two nodes", len(passed))
		}
	})
}

func wantProblem(t *testing.T, err error, code string) *client.Decision {
	t.Helper()
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok || problem.Code != code {
		t.Fatalf("got %v, want %s", err, code)
	}
	return problem.Decision
}

// stdout takes the answer to a program that must succeed.
func stdout(t testing.TB, response client.Response, err error) string {
	t.Helper()
	gt.Must(t, err)
	if r := response.Result; r.ExitCode == nil || *r.ExitCode != 0 {
		t.Fatalf("got %+v", r)
	}
	return strings.TrimSpace(response.Result.Stdout)
}

func (s *site) deniesGaps(t *testing.T) {
	_, err := s.at(0, s.agent).Run(t.Context(), python("pass"))
	violations := wantProblem(t, err, client.CodeDenied).Violations
	if len(violations) != 1 || violations[0].Rule != "isolation.enforced" || !strings.Contains(violations[0].Message, "network, pids, tmpfs_options") {
		t.Errorf("got %+v", violations)
	}
	said := shell(t, `echo '{"language": "python", "code": "pass"}' >"$1/request.json"; sallyport policy eval "$1/request.json" || true`, t.TempDir())
	if !strings.Contains(said, "isolation.enforced") {
		t.Errorf("policy eval, which asks no cluster, said %q", said)
	}
}

func (s *site) runs(t *testing.T) {
	for replica := range s.replicas {
		response, err := s.at(replica, s.agent).Run(t.Context(), python("print(6 * 7)"))
		if got := stdout(t, response, err); got != "42" {
			t.Errorf("got %q", got)
		}
		record, err := s.at(1-replica, s.auditor).AuditRecord(t.Context(), response.Decision.ID)
		gt.Must(t, err)
		var input struct{ Spec runner.Spec }
		gt.Must(t, json.Unmarshal(record.Payloads[audit.PayloadInput], &input))
		if c := input.Spec.Container; c.Network != "policy" || !slices.Contains(c.Unenforced, "pids") {
			t.Errorf("the record has the network %q, and %q unenforced", c.Network, c.Unenforced)
		}
	}
	unsigned := client.Request{Image: os.Getenv("REGISTRY") + "/pause:1", Command: []string{"/busybox", "true"}}
	_, err := s.at(0, s.agent).Run(t.Context(), unsigned)
	if violations := wantProblem(t, err, client.CodeDenied).Violations; violations[0].Rule != "image.verified" {
		t.Errorf("got %+v", violations)
	}
}

func (s *site) sharedSandbox(t *testing.T) {
	owner, other := s.at(0, s.agent), s.at(1, s.agent)
	created, err := owner.CreateSandbox(t.Context(), client.Request{})
	gt.Must(t, err)
	id := created.Sandbox.ID
	gt.Must(t, other.PutFile(t.Context(), id, "in.txt", strings.NewReader("through the other")))
	response, err := other.Exec(t.Context(), id, python(`print(open("out.txt", "w").write(open("in.txt").read().upper()))`))
	stdout(t, response, err)
	for _, via := range []*client.Client{owner, other} {
		file, err := via.GetFile(t.Context(), id, "out.txt")
		gt.Must(t, err)
		got, err := io.ReadAll(file)
		if err := errors.Join(err, file.Close()); err != nil || string(got) != "THROUGH THE OTHER" {
			t.Errorf("got %q, %v", got, err)
		}
	}
	gt.Must(t, other.DeleteSandbox(t.Context(), id))
	_, err = owner.Exec(t.Context(), id, python("pass"))
	wantProblem(t, err, "sandbox_ended")
}

// egress has the test's own server say who called it, and then tries that server without the proxy.
func (s *site) egress(t *testing.T) {
	_, port, _ := net.SplitHostPort(s.upstream)
	request := python(fmt.Sprintf(`
import socket, urllib.request
print(urllib.request.urlopen("http://%s").read().decode())
try:
    socket.create_connection((%q, %s), 2)
except OSError:
    print("closed")`, s.upstream, os.Getenv("CLUSTER_ADDRESS"), port))
	request.Egress = []string{s.upstream}
	response, err := s.at(1, s.agent).Run(t.Context(), request)
	replica, _, _ := net.SplitHostPort(s.replicas[1])
	if got := stdout(t, response, err); got != replica+"\nclosed" {
		t.Errorf("got %q, want a call from %s and no other way", got, replica)
	}
	page, err := s.at(0, s.auditor).AuditRecords(t.Context(), audit.Filter{Kind: audit.KindDecision, Action: "connect", Parent: response.Decision.ID})
	if err != nil || len(page.Records) != 1 {
		t.Errorf("the log has %d connections: %v", len(page.Records), err)
	}
}

// serviceAccount runs the command line in a Pod, with the token that its node projects.
func (s *site) serviceAccount(t *testing.T) {
	address, port, _ := net.SplitHostPort(s.replicas[0])
	pod := fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: agent, namespace: agents}
spec:
  restartPolicy: Never
  serviceAccountName: coder
  hostAliases: [{ip: %s, hostnames: [%s]}]
  containers:
    - name: agent
      image: %s
      command: [sh, -c, 'echo "$CERTIFICATE" >$SALLYPORT_CA; sallyport run --timeout 1m -- echo from a Pod']
      volumeMounts: [{name: sallyport, mountPath: /var/run/sallyport}]
      env:
        - {name: SALLYPORT_URL, value: "https://%[2]s:%[4]s"}
        - {name: SALLYPORT_TOKEN_FILE, value: /var/run/sallyport/token}
        - {name: SALLYPORT_CA, value: /tmp/ca.crt}
        - {name: CERTIFICATE, value: %[5]q}
  %[6]s`, address, serviceName, s.image, port, shell(t, `cat "$SALLYPORT_DIR/keys/tls.crt"`),
		strings.ReplaceAll(example(t, "identity.md", "projected:"), "\n", "\n  "))
	shell(t, `kubectl create namespace agents; kubectl -n agents create serviceaccount coder; printf %s "$1" | kubectl apply -f -`, pod)
	t.Cleanup(func() { shell(t, `kubectl delete --wait=false namespace agents`) })
	eventually(t, "the agent has ended", func() bool {
		return shell(t, `kubectl -n agents get pod agent -o jsonpath='{.status.containerStatuses[0].state.terminated.reason}'`) != ""
	})
	if got := shell(t, `kubectl -n agents logs agent`); got != "from a Pod" {
		t.Errorf("got %q", got)
	}
	page, err := s.at(1, s.auditor).AuditRecords(t.Context(), audit.Filter{Kind: audit.KindDecision, Principal: "oidc:cluster:system:serviceaccount:agents:coder"})
	if err != nil || len(page.Records) == 0 {
		t.Errorf("the log does not name the service account: %v", err)
	}
	for arguments, code := range map[string]string{"-n agents coder": "token_invalid", "-n default default --audience sallyport": "role_forbidden"} {
		_, err := s.at(1, shell(t, "kubectl create token "+arguments)).Check(t.Context(), python("pass"))
		wantProblem(t, err, code)
	}
}

// fromOutside serves a copy of the state folder from this process, with a kubeconfig.
func (s *site) fromOutside(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	shell(t, `cp -a "$SALLYPORT_DIR" "$1"`, dir)
	gt.WriteFile(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf(
		"pool: 0\nkubernetes: {namespace: sallyport-sandboxes, sandbox_image: %q, kubeconfig: %q, node_selector: {kubernetes.io/hostname: node-1}}",
		os.Getenv("SANDBOX_IMAGE"), os.Getenv("KUBECONFIG")))
	g := gt.Serve(t, dir, gateway.ServeOptions{})
	eventually(t, "it is ready", func() bool { return g.Do("", "GET", "/readyz", "").Status == http.StatusOK })
	response, err := g.Agent.Run(t.Context(), python("print(6 * 7)"))
	if got := stdout(t, response, err); got != "42" {
		t.Errorf("got %q", got)
	}
	local := shell(t, `jq -r .reference "$1/sandbox.json"`, dir)
	_, err = g.Agent.Run(t.Context(), client.Request{Image: local, Command: []string{"true"}})
	wantProblem(t, err, "image_not_in_registry")
}

func (s *site) dockerDoor(t *testing.T) {
	socket := filepath.Join(os.Getenv("CLUSTER_DIR"), "door.sock")
	listener, err := net.Listen("unix", socket)
	gt.Must(t, err)
	go func() { _ = dockerproxy.Serve(t.Context(), s.at(0, s.agent), listener) }() // the command below fails if this does
	if got := shell(t, `echo through the door | docker --host "unix://$1" run --rm -i "$SANDBOX_IMAGE" cat`, socket); got != "through the door" {
		t.Errorf("got %q", got)
	}
}

func (s *site) localCommands(t *testing.T) {
	shell(t, `kubectl -n sallyport exec deployment/sallyport -c gateway -- sh -ec '
		sallyport image verify; sallyport token list; sallyport audit verify; sallyport policy check; sallyport sweep'`)
}

func (s *site) doctor(t *testing.T) {
	var report struct {
		Findings []struct{ Check, Status, Detail string }
	}
	gt.Must(t, json.Unmarshal([]byte(shell(t, strings.TrimSpace(example(t, "kubernetes.md", "sallyport doctor"))+" --json")), &report))
	var warned, passed []string
	for _, f := range report.Findings {
		if f.Status == "ok" {
			passed = append(passed, f.Check)
		} else {
			warned = append(warned, f.Check)
		}
	}
	if !slices.Equal(warned, []string{"container.network", "container.tmp_exec", "container.processes"}) ||
		!slices.Contains(passed, "cluster") || !slices.Contains(passed, "container.out_of_memory") {
		t.Errorf("got %+v", report)
	}
}

// killReplica ends the process in one replica, which its node then starts again on the same folder.
func (s *site) killReplica(t *testing.T) {
	created, err := s.at(0, s.agent).CreateSandbox(t.Context(), client.Request{Limits: client.Limits{Memory: "65MiB"}})
	gt.Must(t, err)
	phase := func() string {
		return shell(t, `kubectl -n sallyport-sandboxes get pods -o json |
			jq -r --arg id "$1" '.items[] | select(.metadata.annotations["dev.sallyport/decision"] == $id) | .status.phase'`, created.Decision.ID)
	}
	if got := phase(); got != "Running" {
		t.Fatalf("the sandbox's Pod is %q", got)
	}
	address, _, _ := net.SplitHostPort(s.replicas[0])
	shell(t, `set -- $(kubectl -n sallyport get pods --field-selector status.podIP="$1" -o jsonpath='{..nodeName} {..containerStatuses[0].containerID}')
		ctr --address "/run/$1/containerd.sock" -n k8s.io task kill --signal KILL "${2#*//}"`, address)
	eventually(t, "its sandbox has ended", func() bool { return phase() != "Running" })
	runs := func(replica int) {
		response, err := s.at(replica, s.agent).Run(t.Context(), python("print(6 * 7)"))
		if got := stdout(t, response, err); got != "42" {
			t.Errorf("got %q", got)
		}
	}
	runs(1)
	eventually(t, "it is ready again", func() bool {
		response, err := s.http.Get("https://" + s.replicas[0] + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	runs(0)
}

func (s *site) rights(t *testing.T) {
	for _, right := range []string{
		"get secrets -n sallyport", "get secrets -n sallyport-sandboxes", "create pods -n sallyport", "create pods -n default",
		"create pods --subresource exec -n sallyport", "delete networkpolicies -n sallyport-sandboxes", "patch nodes", "get nodes --subresource proxy",
	} {
		if got := shell(t, "kubectl auth can-i --as system:serviceaccount:sallyport:sallyport "+right+" || true"); got != "no" {
			t.Errorf("may the gateway %s? %s", right, got)
		}
	}
	eventually(t, "the budget lets one of two replicas go", func() bool {
		return shell(t, `kubectl -n sallyport get pdb sallyport -o jsonpath='{.status.currentHealthy} {.status.disruptionsAllowed}'`) == "2 1"
	})
}
