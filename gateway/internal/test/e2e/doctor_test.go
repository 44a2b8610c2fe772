package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// These configurations leave the doctor one tier to probe, or no engine.
const (
	doctorOneTier  = "backend: docker\nisolation:\n  runtimes:\n    gvisor: absent\n    microvm: absent\n"
	doctorNoEngine = "engine:\n  host: unix:///nonexistent/docker.sock\n"
)

// doctorRun returns the names of the checks, by status.
func doctorRun(t *testing.T, dir string) map[string][]string {
	t.Helper()
	state, err := admin.Open(dir, nil)
	gatewaytest.Must(t, err)
	report, err := state.Doctor(t.Context(), nil)
	gatewaytest.Must(t, err)
	return doctorChecks(t, report)
}

func doctorChecks(t *testing.T, report admin.DoctorReport) map[string][]string {
	t.Helper()
	checks := map[string][]string{}
	for _, finding := range report.Findings {
		checks[finding.Status] = append(checks[finding.Status], finding.Check)
		if finding.Status != "ok" {
			t.Logf("%+v", finding)
		}
		if finding.Detail == "" || (finding.Mend == "") != (finding.Status == "ok") {
			t.Errorf("this finding is incomplete: %+v", finding)
		}
	}
	if report.OK != (len(checks["fail"]) == 0) {
		t.Errorf("OK is %v, with the failures %q", report.OK, checks["fail"])
	}
	return checks
}

func doctorWantFailed(t *testing.T, checks map[string][]string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, checks["fail"]); diff != "" {
		t.Errorf("failed checks (-want +got):\n%s", diff)
	}
}

func doctorWantProved(t *testing.T, checks map[string][]string, tier string) {
	t.Helper()
	for name := range strings.FieldsSeq(`user account capabilities privileges kernel mount raw_socket network root shm tmp_exec
		open_files processes disk cpu_share out_of_memory output_limit timeout cpu_limit`) {
		if !slices.Contains(checks["ok"], tier+"."+name) {
			t.Errorf("%s.%s did not pass", tier, name)
		}
	}
}

func TestDoctorPassesBesideAServingGateway(t *testing.T) {
	t.Setenv("SALLYPORT_TOKEN", "an agent's")
	g := gatewaytest.Start(t, gatewaytest.Options{Config: doctorOneTier})
	checks := doctorRun(t, g.Dir)
	doctorWantFailed(t, checks)
	doctorWantProved(t, checks, "container")
	if !slices.Contains(checks["ok"], "container.workspace") {
		t.Error("nothing says that this engine has no workspaces")
	}
	if !slices.Contains(checks["warn"], "user") {
		t.Error("no warning that the gateway's user holds a token")
	}
	ran := 0
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision, Principal: "system:doctor"}) {
		if record.Leaf.Executes {
			ran++
		}
	}
	if left := g.Containers(); ran != 5 || len(left) > 0 {
		t.Errorf("%d probes are in the log, and the containers %q are left", ran, left)
	}
}

func TestDoctorFailsOnAWeakenedSetUp(t *testing.T) {
	dir := gatewaytest.NewState(t, gatewaytest.Options{Config: doctorOneTier, Files: map[string]string{"policies/data.yaml": `
profiles:
  default: {tmpfs_exec: true}
modes:
  user.non_root: warn
  filesystem.tmpfs_options: "off"
`}})
	gatewaytest.Must(t, errors.Join(os.Chmod(dir, 0o750), os.Chmod(filepath.Join(dir, "keys/image.key"), 0o644)))

	output, err := exec.Command(gatewaytest.Binary(t), "doctor", "--json", "--dir", dir).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		t.Fatalf("got %v, want the exit code 1", err)
	}
	var report admin.DoctorReport
	gatewaytest.Must(t, json.Unmarshal(output, &report))
	doctorWantFailed(t, doctorChecks(t, report),
		"modes", "modes", "policy.user.non_root", "policy.filesystem.tmpfs_options", "container.tmp_exec")
}

// The probe is given room that it does not expect, in ways that endanger nothing.
func TestDoctorsProbeReportsWhatItGetsAwayWith(t *testing.T) {
	probe, err := os.ReadFile("../../admin/doctor/probe.py")
	gatewaytest.Must(t, err)
	g := gatewaytest.Start(t, gatewaytest.Options{Files: map[string]string{"policies/data.yaml": "modes: {filesystem.read_only: warn}\n"}})
	response, err := g.Agent.Run(t.Context(), client.Request{Language: "python", Code: string(probe), Profile: "build",
		Env: map[string]string{"DOCTOR_PORT": "1"}, Container: client.Container{ReadOnly: new(false)}})
	gatewaytest.Must(t, err)
	for _, want := range []string{"the root is mounted writable", "running /tmp/sh succeeded", "opening 100 files succeeded",
		"starting 64 threads succeeded", "writing 40 MiB to /tmp succeeded", "writing 8 MiB to /dev/shm succeeded"} {
		if !strings.Contains(response.Result.Stdout, want) {
			t.Errorf("%q is not in %+v", want, response.Result)
		}
	}
}

func TestDoctorWarnsOfAWorkspacesAcceptedGaps(t *testing.T) {
	t.Parallel()
	checks := doctorRun(t, gatewaytest.NewState(t, gatewaytest.Options{Config: doctorOneTier,
		Files: map[string]string{"policies/data.yaml": "accept_unenforced: [disk, user_namespace]\n"}}))
	doctorWantFailed(t, checks)
	for status, names := range map[string]string{"warn": "root disk", "ok": "capabilities host neighbour mount mknod raw_disk"} {
		for name := range strings.FieldsSeq(names) {
			if !slices.Contains(checks[status], "container.workspace."+name) {
				t.Errorf("container.workspace.%s is not %s", name, status)
			}
		}
	}
}

func TestDoctorSeesThroughATierThatIsOnlyRunc(t *testing.T) {
	dir := gatewaytest.NewState(t, gatewaytest.Options{
		Config: "backend: docker\nisolation:\n  default: gvisor\n  runtimes: {container: absent, gvisor: runc}\n"})
	doctorWantFailed(t, doctorRun(t, dir), "gvisor")
}

func TestDoctorNamesWhatIsBroken(t *testing.T) {
	remove := func(name string) func(string) error {
		return func(dir string) error { return os.Remove(filepath.Join(dir, name)) }
	}
	for name, c := range map[string]struct {
		config string
		files  map[string]string
		damage func(dir string) error
		want   []string
	}{
		"no engine":  {config: doctorNoEngine, want: []string{"engine"}},
		"no log":     {damage: remove("audit.db"), want: []string{"log"}},
		"no log key": {damage: remove("keys/log.key"), want: []string{"log"}},
		"edited log": {want: []string{"log"}, damage: func(dir string) error {
			path := filepath.Join(dir, "audit.db")
			content, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, bytes.ReplaceAll(content, []byte(`"time":"2`), []byte(`"time":"1`)), 0o600))
		}},
		"no trust":      {damage: remove("trust/local.yaml"), want: []string{"image"}},
		"broken policy": {files: map[string]string{"policies/x.rego": "package"}, want: []string{"load"}},
		"absent tier": {config: "backend: docker\nisolation:\n  default: microvm\n  runtimes: {container: none, gvisor: absent, microvm: absent}\n",
			want: []string{"engine.tier"}},
		"unsigned default image": {config: doctorNoEngine + "image:\n  default: sallyport.local/absent:1\n", want: []string{"engine", "image.default"}},
		"expired certificate": {config: doctorNoEngine + "tls: {cert: tls.pem, key: tls.pem}\n",
			files: map[string]string{"tls.pem": doctorExpiredCertificate(t)}, want: []string{"keys.tls", "engine"}},
		"probes denied": {config: doctorOneTier, want: []string{"container"}, files: map[string]string{"policies/x.rego": `package sallyport.site.x
deny contains {"rule": "site.x", "message": "no"} if input.principal.name == "system:doctor"`}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := gatewaytest.NewState(t, gatewaytest.Options{Config: c.config, Files: c.files})
			if c.damage != nil {
				gatewaytest.Must(t, c.damage(dir))
			}
			doctorWantFailed(t, doctorRun(t, dir), c.want...)
		})
	}
}

func doctorExpiredCertificate(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(nil)
	gatewaytest.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	gatewaytest.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	gatewaytest.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}
