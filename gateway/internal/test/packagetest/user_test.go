//go:build package

package packagetest

import (
	"bufio"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const checkout = "../../../.."

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs commands in a folder, with variables on top of the test's own.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) with(env ...string) shell {
	s.env = slices.Concat(s.env, env)
	return s
}

func (s shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	return cmd
}

func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := s.command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// firstRun does init, serve and run in a new state folder, on each back end that runs sandboxes here.
func firstRun(s shell, sallyport string) {
	for _, backend := range []string{"oci", "docker"} {
		s.t.Run(backend, func(t *testing.T) { firstRunOn(shell{t: t, dir: s.dir, env: s.env}, sallyport, backend) })
	}
}

func firstRunOn(s shell, sallyport, backend string) {
	t := s.t
	t.Helper()
	if os.Getenv("BASE") == "" {
		t.Fatal(`BASE is not set; run "make test-package"`)
	}
	dir := t.TempDir()
	s = s.with("SALLYPORT_DIR="+dir, "SALLYPORT_GUEST=", "SALLYPORT_TOKEN_FILE=")
	crun, err := exec.LookPath("crun")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte("launcher: {data_dir: launcher, runtimes: {container: "+crun+"}}\n"), 0o600))
	if got := s.run(sallyport, "init", "--base", os.Getenv("BASE"), "--isolation", "container", "--backend", backend); !strings.Contains(got, backend+" (") {
		t.Fatalf("init printed %s", got)
	}
	token := s.run(sallyport, "token", "create", "--name", "first", "--role", "agent")

	serve := s.command(sallyport, "serve", "--listen", "127.0.0.1:0", "--pool", "1")
	serve.Stderr = t.Output()
	stdout, err := serve.StdoutPipe()
	must(t, err)
	must(t, serve.Start())
	defer func() {
		_ = serve.Process.Signal(syscall.SIGTERM)
		if err := serve.Wait(); err != nil {
			t.Errorf("serve: %v", err)
		}
	}()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)

	must(t, os.WriteFile(filepath.Join(s.dir, "hello.py"), []byte("import os\nprint(6 * 7, os.getuid())\n"), 0o600))
	agent := s.with("SALLYPORT_TOKEN="+token, "SALLYPORT_URL="+strings.TrimSpace(strings.TrimPrefix(line, "listening on ")))
	if got := agent.run(sallyport, "run", "--timeout", "2m", "hello.py"); got != "42 65534" {
		t.Errorf("the program printed %q", got)
	}
}

func wantStatic(t *testing.T, path string) {
	t.Helper()
	program, err := elf.Open(path)
	must(t, err)
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s is not static", path)
	}
}

// only returns the one path that matches a pattern.
func only(t *testing.T, pattern ...string) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(found) != 1 {
		t.Fatalf("%s matches %v: %v", filepath.Join(pattern...), found, err)
	}
	return found[0]
}
