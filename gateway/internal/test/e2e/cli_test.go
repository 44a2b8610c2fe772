package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestRunCommandExitCodes(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 1})
	file := func(name, content string) string {
		path := filepath.Join(t.TempDir(), name)
		gt.WriteFile(t, path, content)
		return path
	}
	for name, test := range map[string]struct {
		args []string
		want printed
	}{
		"the program's own": {[]string{"run", "--timeout", "2m", "--", "sh", "-c", "cat; printf '\\377' >&2; exit 3"}, printed{"in", "\xff", 3}},
		"a file":            {[]string{"run", "--timeout", "2m", "-e", "A=b", file("JOB.PY", "\uFEFFimport os\r\nprint(os.environ['A'], input())\r\n")}, printed{"b in\n", "", 0}},
		"a #! line":         {[]string{"run", "--timeout", "2m", file("job", "#!/bin/sh\r\necho one\r\n")}, printed{"one\n", "", 0}},
		"an empty file":     {[]string{"run", "--timeout", "2m", file("empty.py", "")}, printed{"", "", 0}},
		"a signal":          {[]string{"run", "--timeout", "2m", "--", "sh", "-c", "kill -TERM $$"}, printed{"", "signaled", 143}},
		"a limit":           {[]string{"run", "--timeout", "200ms", "--", "sleep", "60"}, printed{"", "timeout", 124}},
		"a bad value":       {[]string{"run", "--memory", "lots", "--", "true"}, printed{"", "/limits/memory", 125}},
		"a bad flag":        {[]string{"run", "--nett"}, printed{"", "unknown flag", 125}},
		"no language":       {[]string{"run", file("job.txt", "x")}, printed{"", "--language", 125}},
		"an endless file":   {[]string{"run", "--language", "python", "/dev/zero"}, printed{"", "larger than 1 MiB", 125}},
		"a denial":          {[]string{"run", "--memory", "9g", "--", "true"}, printed{"", "limits.memory", 126}},
		"hostile text":      {[]string{"run", "--profile", "\x1b[2J\u202e", "--", "true"}, printed{"", `\u202e`, 126}},
	} {
		t.Run(name, func(t *testing.T) {
			got := sallyport(t, g, "in", test.args...)
			if got.code != test.want.code || got.stdout != test.want.stdout || !strings.Contains(got.stderr, test.want.stderr) || strings.ContainsAny(got.stderr, "\x1b\u202e") {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
	t.Run("files in and out", func(t *testing.T) {
		out := t.TempDir()
		sallyport(t, g, "", "run", "--timeout", "2m", "--file", file("in.csv", "a,b"), "--collect", "made/*", "--out", out, "--", "sh", "-c", "mkdir made; cp in.csv made/copy")
		if content, err := os.ReadFile(out + "/made/copy"); string(content) != "a,b" {
			t.Errorf("got %q, %v", content, err)
		}
	})
	t.Run("check", func(t *testing.T) {
		if got := sallyport(t, g, "", "check", file("r.json", "\uFEFF{\"command\": [\"true\"]}\r\n")); got.code != 0 || !strings.HasPrefix(got.stdout, "allowed") {
			t.Errorf("got %+v", got)
		}
		got := sallyport(t, g, `{"command": ["true"], "container": {"privileged": true}}`, "check", "--json", "-")
		if decision := fromJSON[client.Response](t, got.stdout).Decision; got.code != 126 || len(decision.Fix) != 1 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestServeRefusesAnUnsafeStart(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options gt.Options
		prepare func(dir string)
		args    []string
		want    string
	}{
		"an unknown key":  {options: gt.Options{Config: "capacity:\n  quue: 1\n"}, want: `line 2: unknown key "quue"`},
		"a broken policy": {options: gt.Options{Files: map[string]string{"policies/x.rego": "package"}}, want: "x.rego"},
		"no policies":     {prepare: func(dir string) { _ = os.RemoveAll(dir + "/policies") }, want: "policies"},
		"no TLS":          {args: []string{"--listen", "0.0.0.0:0"}, want: "--unsafe-plain-http"},
		"no host":         {args: []string{"--listen", ":0"}, want: "--unsafe-plain-http"},
		"an open folder":  {prepare: func(dir string) { _ = os.Chmod(dir, 0o750) }, want: "chmod 700"},
		"a second":        {prepare: func(dir string) { serveCold(t, dir) }, want: "another gateway"},
	} {
		dir := gt.NewState(t, test.options)
		if test.prepare != nil {
			test.prepare(dir)
		}
		got := capture(t, exec.CommandContext(t.Context(), gt.Binary(t), append([]string{"serve", "--dir", dir, "--listen", "127.0.0.1:0"}, test.args...)...))
		if got.code != 1 || !strings.Contains(got.stderr, test.want) {
			t.Errorf("%s: want %q, got %+v", name, test.want, got)
		}
	}
}

// selfSigned returns a certificate for loopback and its key, in PEM.
func selfSigned(t *testing.T) (certificatePEM, keyPEM string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	gt.Must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	gt.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	gt.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

func TestServesTLS(t *testing.T) {
	t.Parallel()
	certificate, key := selfSigned(t)
	g := gt.Start(t, gt.Options{Config: "tls: {cert: keys/tls.crt, key: keys/tls.key}\n", Files: map[string]string{"keys/tls.crt": certificate, "keys/tls.key": key}})
	if got := sallyport(t, g, "", "run", "--", "true"); got.code != 125 || !strings.Contains(got.stderr, "certificate") {
		t.Errorf("with no authority: %+v", got)
	}
	runExample(t, g, "secure\n", "env", "SALLYPORT_CA="+g.Dir+"/keys/tls.crt", "sallyport", "run", "--timeout", "2m", "--", "echo", "secure")
}

func TestInitIsSafeToRepeatAndTheFolderMoves(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "# mine\npool: 1\n"})
	kept := func(dir string) (content string) {
		for _, name := range []string{"config.yaml", "keys/log.pub", "keys/image.key", "sandbox.json", "id"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			gt.Must(t, err)
			content += string(text)
		}
		return content
	}
	before := kept(g.Dir)
	report := fromJSON[admin.InitReport](t, sallyport(t, g, "", "init", "--json").stdout)
	if kept(g.Dir) != before || report.Image.Base.Ref != os.Getenv("BASE") {
		t.Errorf("init changed the folder, and reported %+v", report)
	}
	if got := sallyport(t, g, "", "init", "--isolation", "microvm"); got.code != 1 || !strings.Contains(got.stderr, "no runtime") || kept(g.Dir) != before {
		t.Errorf("an absent tier: %+v", got)
	}
	if got := sallyport(t, g, "", "sweep", "--json"); strings.Join(strings.Fields(got.stdout), "") != `{"removed":[]}` {
		t.Errorf("sweep: %+v", got)
	}
	g.Stop()
	moved := filepath.Join(t.TempDir(), "moved")
	gt.Must(t, os.Rename(g.Dir, moved))
	g.Agent.URL = serveCold(t, moved).URL
	wantExit(t, mustRun(t, g.Agent, patient(shell("echo moved"))), 0, "moved\n")
}
