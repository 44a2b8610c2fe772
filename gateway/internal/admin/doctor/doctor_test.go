package doctor

import (
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fixes(findings []Finding) (all []string) {
	for _, finding := range findings {
		if finding.Status != OK {
			all = append(all, finding.Mend)
		}
	}
	return all
}

func TestModes(t *testing.T) {
	for _, c := range []struct {
		name string
		mode os.FileMode
		want string
	}{
		{"state", 0o700, ""},
		{"state", 0o750, "chmod 700 ROOT/state"},
		{"state", 0o777 | os.ModeSticky, "chmod 700 ROOT/state"},
		{".", 0o777, "chmod o-w ROOT"},
		{".", 0o777 | os.ModeSticky, ""},
		{"state/keys/log.key", 0o640, "chmod 600 ROOT/state/keys/log.key"},
		{"state/keys/log.key.next", 0o604, "chmod 600 ROOT/state/keys/log.key.next"},
		{"state/keys/it's $(my).KEY", 0o644, `chmod 600 "ROOT/state/keys/it's \$(my).KEY"`},
		{"state/keys/log.pub", 0o664, ""},
		{"state/keys/log.pub", 0o666, "chmod o-w ROOT/state/keys/log.pub"},
		{"state/keys", 0o707, "chmod o-w ROOT/state/keys"},
		{"tls.pem", 0o644, "chmod 600 ROOT/tls.pem"},
		{"linked", 0o644, "chmod 600 ROOT/state/keys/link.key"},
	} {
		root := t.TempDir()
		must(t, os.MkdirAll(filepath.Join(root, "state/keys"), 0o700))
		must(t, os.Symlink("../../linked", filepath.Join(root, "state/keys/link.key")))
		path := filepath.Join(root, c.name)
		if _, err := os.Stat(path); err != nil {
			must(t, os.WriteFile(path, nil, 0o600))
		}
		must(t, os.Chmod(path, c.mode))
		got := strings.Join(fixes(Modes(filepath.Join(root, "state"), filepath.Join(root, "tls.pem"))), "\n")
		if got = strings.ReplaceAll(got, root, "ROOT"); got != c.want {
			t.Errorf("%s with mode %v: got %q, want %q", c.name, c.mode, got, c.want)
		}
	}
}

func TestUser(t *testing.T) {
	for _, c := range []struct {
		owner, self int
		token       bool
		want        string
	}{
		{120, 120, false, OK}, {61200, 61200, false, OK},
		{120, 120, true, Warn}, {0, 0, false, Warn}, {1000, 1000, false, Warn},
		{120, 0, false, Fail},
	} {
		if got := User(c.owner, c.self, c.token); got.Status != c.want || (got.Mend == "") != (c.want == OK) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestDisk(t *testing.T) {
	dir := t.TempDir()
	if got := Disk("disk", dir, ledger.DefaultMinFreeBytes, "mend"); got.Status == Fail {
		t.Errorf("with room: %+v", got)
	}
	if got := Disk("disk", dir, math.MaxInt64, "mend"); got.Status != Fail {
		t.Errorf("without room: %+v", got)
	}
	if got := Disk("disk", filepath.Join(dir, "absent"), 0, "mend"); got.Status != Warn {
		t.Errorf("without a folder: %+v", got)
	}
}

func TestSockets(t *testing.T) {
	dir, err := os.MkdirTemp("/tmp", "doctor")
	must(t, err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "s")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	defer listener.Close()
	for _, c := range []struct {
		folder, socket os.FileMode
		want           []string
	}{{0o755, 0o660, nil}, {0o700, 0o666, nil}, {0o755, 0o666, []string{"chmod 660 " + socket}}} {
		must(t, os.Chmod(dir, c.folder))
		must(t, os.Chmod(socket, c.socket))
		if diff := cmp.Diff(c.want, fixes(Sockets("", []string{socket}))); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", c, diff)
		}
	}
	if Sockets("tcp://127.0.0.1:1", nil)[0].Status != Fail || Sockets("", nil)[0].Status != OK {
		t.Error("TCP must fail without TLS, and only then")
	}
}

func TestMissingProbeOutputFailsTheCheck(t *testing.T) {
	for stdout, want := range map[string]string{
		"":                        "t.user",
		"{}\nnull\n[1]\nnot JSON": "t.user",
		`{"user": ""}` + "\n":     "t.account",
	} {
		found := parseProbeOutput("t", confinement(), sandboxes.Result{Result: admission.Result{Result: runner.Result{Status: "exited"}}, Stdout: []byte(stdout)})
		if last := found[len(found)-1]; last.Check != want || last.Status != Fail {
			t.Errorf("%q: got %+v", stdout, found)
		}
	}
}
