package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/backendtest"
)

func plainLaunch() runner.Launch {
	return runner.Launch{
		Image:     runner.Image{Repository: "registry.test/sandbox", Manifest: "sha256:" + strings.Repeat("0", 64), Config: "sha256:" + strings.Repeat("1", 64)},
		Container: backendtest.PodContainer(alwaysUnenforced()), Deadline: time.Now().Add(time.Minute),
	}
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (!errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), want)) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestLaunchesThatAPodCannotRunAreRefused(t *testing.T) {
	wantRefusal(t, checkLaunch(plainLaunch()), "")
	for want, edit := range map[string]func(*runner.Launch){
		"by its repository":        func(l *runner.Launch) { l.Image.Repository = "" },
		"by its digests":           func(l *runner.Launch) { l.Image.GuestFrom = &runner.Image{Repository: "guest", Manifest: "latest"} },
		"no deadline":              func(l *runner.Launch) { l.Deadline = time.Time{} },
		"was not admitted with":    func(l *runner.Launch) { l.Container.Unenforced = []string{unenforcedNetwork, unenforcedTmpfs} },
		"closed by policy":         func(l *runner.Launch) { l.Container.Network = "none" },
		"root only with a disk":    func(l *runner.Launch) { l.Container.User = "00:5" },
		"never gains":              func(l *runner.Launch) { l.Container.NoNewPrivileges = false },
		"no capabilities":          func(l *runner.Launch) { l.Container.CapAdd = []string{"CHOWN"} },
		`user namespace "private"`: func(l *runner.Launch) { l.Container.Namespaces.User = "private" },
		"never shares a namespace": func(l *runner.Launch) { l.Container.Namespaces.PID = "host" },
		"no host path":             func(l *runner.Launch) { l.Container.Mounts = make([]runner.Mount, 1) },
		"one DNS label":            func(l *runner.Launch) { l.Container.Hostname = "a.b" },
		"a limit is missing":       func(l *runner.Launch) { l.Container.Limits.MemoryBytes = 0 },
		"would hide the guest":     func(l *runner.Launch) { l.Container.Tmpfs[0].Target = "/tmp/../.sallyport" },
	} {
		launch := plainLaunch()
		edit(&launch)
		wantRefusal(t, checkLaunch(launch), want)
	}
}

func TestRootAndDisksNeedTheirGapsAccepted(t *testing.T) {
	const disk, userns = runner.UnenforcedDisk, runner.UnenforcedUserNamespace
	for _, c := range []struct {
		user, tier         string
		capAdd, unenforced []string
		want               string
	}{
		{"1:1", runner.IsolationContainer, nil, []string{disk}, ""},
		{"1:1", runner.IsolationContainer, nil, nil, "tmpfs_options, disk"},
		{"0:0", runner.IsolationContainer, rootCapabilities(), []string{disk, userns}, ""},
		{"0:0", runner.IsolationContainer, rootCapabilities(), []string{disk}, "disk, user_namespace"},
		{"0:0", runner.IsolationGVisor, rootCapabilities(), []string{disk}, ""},
		{"0:0", runner.IsolationGVisor, []string{"SYS_ADMIN"}, []string{disk}, "no capabilities"},
	} {
		launch := plainLaunch()
		launch.Image.GuestFrom = new(launch.Image)
		box := &launch.Container
		box.User, box.Isolation, box.CapAdd, box.Unenforced = c.user, c.tier, c.capAdd, append(box.Unenforced, c.unenforced...)
		box.ReadOnly, box.Limits.DiskBytes = false, 1<<30
		wantRefusal(t, checkLaunch(launch), c.want)
		if got := strings.Join(Refusals(*box), "; "); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("got the refusals %q, want %q", got, c.want)
		}
		launch.Disk = &runner.Disk{ID: "a"}
		wantRefusal(t, checkLaunch(launch), "cannot be kept")
	}
}

func TestTheStoredPodIsCompared(t *testing.T) {
	sent := (&Cluster{}).podFor(kindSandbox, plainLaunch(), []string{"node"})
	text, err := json.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ after, add, want string }{
		{`"spec":{`, `"priority":0,"imagePullSecrets":[{"name":"registry"}],`, ""},
		{`"labels":{`, `"cost-centre":"7",`, ""},
		{`"labels":{`, `"mesh":"on",`, "metadata.labels[mesh]"},
		{`"metadata":{`, `"finalizers":["keep"],`, "metadata.finalizers"},
		{`"spec":{`, `"hostNetwork":true,`, "spec.hostNetwork"},
		{`"spec":{`, `"nodeName":"untested",`, "spec.nodeName"},
		{`"containers":[{`, `"args":["more"],`, "spec.containers[0].args"},
		{`"containers":[{`, `"fieldOfALaterRelease":true,`, "cannot judge"},
	} {
		var stored storedPod
		if err := json.Unmarshal([]byte(strings.Replace(string(text), c.after, c.after+c.add, 1)), &stored); err != nil {
			t.Fatal(err)
		}
		wantRefusal(t, compare(sent, &stored, []string{"cost-centre"}), c.want)
	}
}

func TestPoliciesMustDenyAllTraffic(t *testing.T) {
	const denyAll = `{"policyTypes": ["Ingress", "Egress"]}`
	for specs, want := range map[string]string{
		denyAll: "",
		`{"policyTypes": ["Ingress"]}, {"policyTypes": ["Egress"]}`:                                "",
		denyAll + `, {"podSelector": {"matchLabels": {"app": "other"}}, "egress": [{}]}`:           "",
		denyAll + `, {"policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]}`:           "lets traffic",
		`{"podSelector": {"matchLabels": {"app": "other"}}, "policyTypes": ["Ingress", "Egress"]}`: "no NetworkPolicy",
		`{"policyTypes": ["Ingress"]}`: "no NetworkPolicy",
		``:                             "no NetworkPolicy",
	} {
		var parsed []networkingv1.NetworkPolicySpec
		if err := json.Unmarshal([]byte("["+specs+"]"), &parsed); err != nil {
			t.Fatal(err)
		}
		var policies []networkingv1.NetworkPolicy
		for _, spec := range parsed {
			policies = append(policies, networkingv1.NetworkPolicy{Spec: spec})
		}
		if err := checkPolicies(policies); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", specs, err, want)
		}
	}
}

func TestAPodThatStaysGatedIsAbandoned(t *testing.T) {
	launch := plainLaunch()
	launch.Deadline = time.Now().Add(time.Hour)
	pod := (&Cluster{}).podFor(kindSandbox, launch, nil)
	pod.CreationTimestamp.Time = time.Now()
	later := time.Now().Add(maxGatedTime + time.Second)
	if isAbandoned(pod, time.Now()) || !isAbandoned(pod, later) {
		t.Error("a gated Pod is not kept for just the life of a gate")
	}
	pod.Spec.SchedulingGates, pod.Status.Phase = nil, corev1.PodRunning
	if isAbandoned(pod, later) {
		t.Error("a running Pod is abandoned before its deadline")
	}
}

// A real server cannot be made to refuse only this without a change to every other test's rights.
func TestNothingStartsWhileTheCachedPoliciesAreStale(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/api/v1/nodes":
			fmt.Fprint(w, "{}")
		case r.Method == http.MethodPost:
			t.Error("a Pod was created")
			fallthrough
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	text := fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, server.URL)
	if err := os.WriteFile(kubeconfig, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := Open(Options{Namespace: "sandboxes", Kubeconfig: kubeconfig})
	if err != nil {
		t.Fatal(err)
	}
	c.refreshedAt = time.Now().Add(-staleAfter)
	c.nodes["node"] = &node{canaries: map[string]*canaryState{runner.IsolationContainer: {passed: time.Now()}}}
	if _, err := c.Start(t.Context(), plainLaunch()); err == nil || !strings.Contains(err.Error(), "listing NetworkPolicies") {
		t.Errorf("got %v", err)
	}
	server.Close()
	if _, err := c.Start(t.Context(), plainLaunch()); !errors.Is(err, runner.ErrUnavailable) {
		t.Errorf("with no server, got %v", err)
	}
}
