package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// cliSandbox is a sandbox that a test uses through the command line.
type cliSandbox struct {
	t  *testing.T
	g  *gt.Gateway
	id string
}

// cliWorkspaces starts a gateway whose agent has the workspace label.
func cliWorkspaces(t *testing.T) *gt.Gateway {
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "accept_unenforced: [disk, user_namespace]\n"}})
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: "builder", Role: "agent", Labels: map[string]string{"workspace": "true"}})
	gt.Must(t, err)
	g.Agent.Token = token.Secret
	return g
}

func newCLISandbox(t *testing.T, g *gt.Gateway, flags ...string) cliSandbox {
	t.Helper()
	got := sallyport(t, g, "", append([]string{"sandbox", "create", "--timeout", "2m"}, flags...)...)
	if got.code != 0 || len(strings.Fields(got.stdout)) != 1 {
		t.Fatalf("create: %+v", got)
	}
	return cliSandbox{t, g, strings.TrimSpace(got.stdout)}
}

func (s cliSandbox) run(stdin, command string, args ...string) printed {
	s.t.Helper()
	return sallyport(s.t, s.g, stdin, append([]string{"sandbox", command, s.id}, args...)...)
}

// ok returns the output of a subcommand that must succeed.
func (s cliSandbox) ok(command string, args ...string) string {
	s.t.Helper()
	got := s.run("", command, args...)
	if got.code != 0 {
		s.t.Fatalf("%s %q: %+v", command, args, got)
	}
	return got.stdout
}

// want checks the exit code, all of standard output, and a part of standard error.
func (s cliSandbox) want(want printed, stdin, command string, args ...string) {
	s.t.Helper()
	if got := s.run(stdin, command, args...); got.code != want.code || got.stdout != want.stdout || !strings.Contains(got.stderr, want.stderr) {
		s.t.Errorf("%s %q: got %.600q, want %+v", command, args, fmt.Sprint(got), want)
	}
}

// shows checks that a subcommand prints each of the parts, and nothing that a terminal would act on.
func (s cliSandbox) shows(args []string, parts ...string) {
	s.t.Helper()
	got := strings.Join(strings.Fields(s.ok(args[0], args[1:]...)), " ")
	for _, part := range parts {
		if !strings.Contains(got, part) || strings.ContainsAny(got, "\x1b\u202e") {
			s.t.Errorf("%q: want %q in %q", args, part, got)
		}
	}
}

// liveCLI is a command that is still running, with both of its streams as one.
type liveCLI struct {
	*exec.Cmd
	t    *testing.T
	mu   sync.Mutex
	text bytes.Buffer
}

func (s cliSandbox) command(args ...string) *liveCLI {
	live := &liveCLI{Cmd: exec.CommandContext(s.t.Context(), gt.Binary(s.t), args...), t: s.t}
	live.Env = append(os.Environ(), "SALLYPORT_URL="+s.g.URL, "SALLYPORT_TOKEN="+s.g.Agent.Token)
	live.Stdout, live.Stderr = live, live
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("%q printed %q", args, live.printed())
		}
	})
	return live
}

func (l *liveCLI) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *liveCLI) printed() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *liveCLI) await(text string) {
	l.t.Helper()
	gt.Eventually(l.t, fmt.Sprintf("%q to be printed", text), func() bool { return strings.Contains(l.printed(), text) })
}

func (l *liveCLI) wantCode(code int) {
	l.t.Helper()
	if err := l.Wait(); l.ProcessState.ExitCode() != code {
		l.t.Errorf("want exit %d, got %v", code, err)
	}
}

func localFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	gt.WriteFile(t, path, content)
	return path
}

func TestSandboxCommandRunsPrograms(t *testing.T) {
	t.Parallel()
	tool := localFile(t, "tool.sh", "#!/bin/sh\n")
	gt.Must(t, os.Chmod(tool, 0o755))
	s := newCLISandbox(t, gt.Start(t, gt.Options{}), "-e", "A=b", "--ttl", "9m", "--file", tool)
	s.want(printed{"in b /tmp\n", "\xff", 3}, "in", "exec", "--cwd", "/tmp", "--", "sh", "-c", `echo $(cat) $A $PWD; printf '\377' >&2; exit 3`)
	s.want(printed{"one\n", "", 0}, "", "exec", localFile(t, "job.sh", "\uFEFFecho one\r\n"))
	s.want(printed{"", "timeout", 124}, "", "exec", "--timeout", "200ms", "--", "sleep", "60")
	s.want(printed{"", "noexec", 126}, "", "exec", "--", "./tool.sh")
	if got := sallyport(t, s.g, "", "run", "--timeout", "2m", "--cwd", "/tmp", "--file", tool, "--", "../workspace/tool.sh"); got.code != 126 || !strings.Contains(got.stderr, "noexec") {
		t.Errorf("run from a noexec folder: %+v", got)
	}
	s.want(printed{"", "unknown flag", 125}, "", "exec", "--memory", "1g", "--", "true")
	s.want(printed{"", `after "--"`, 125}, "", "exec", "ls", "/")
	large := strings.Repeat("\x00\xffab", 400_000)
	s.want(printed{"", "stream input with -i", 125}, large, "exec", "--", "wc", "-c")
	s.want(printed{"1600000\n", "", 0}, large, "exec", "-i", "--", "wc", "-c")
	s.want(printed{"", "", 0}, large, "exec", "-i", "--", "sh", "-c", "exec <&-; sleep 0.2")
	if got := fromJSON[client.Response](t, s.run("in", "exec", "-i", "--json", "--", "cat").stdout); got.Result.Stdout != "in" {
		t.Errorf("-i with --json: %s", toJSON(t, got))
	}

	id := strings.TrimSpace(s.ok("exec", "--background", "--", "sh", "-c", "cat; exit 7", "\x1b[2J"))
	s.ok("input", id, "first")
	s.shows([]string{"processes"}, id+" running", `\x1b[2J`)
	s.want(printed{}, "second", "input", id, "--close")
	s.want(printed{"first\nsecond", "", 0}, "", "output", id, "--follow")
	s.want(printed{"second", "", 0}, "", "output", id, "--offset", "6")
	s.want(printed{"", "", 7}, "", "wait", id)
	id = strings.TrimSpace(s.ok("exec", "-d", "--", "sleep", "300"))
	s.ok("signal", id, "SIGKILL")
	s.want(printed{"", "signaled", 137}, "", "wait", id)

	s.want(printed{"set\n", "", 0}, "x = 21\nprint('set')", "cell")
	s.want(printed{"42\n", "", 0}, "", "cell", localFile(t, "cell.py", "\uFEFFy = 2\r\nx * y\r\n"))
	s.want(printed{"", "ZeroDivisionError", 1}, "", "cell", "-c", "1/0")
	figures := t.TempDir()
	s.want(printed{"figure\n", "saved", 0}, "class F:\n def _repr_png_(self): return b'\\x89PNG'\n def __repr__(self): return 'figure'\nF()", "cell", "--out", figures)
	saved, _ := filepath.Glob(figures + "/*.png")
	if content, err := os.ReadFile(strings.Join(saved, "")); string(content) != "\x89PNG" {
		t.Errorf("the figure in %q: %q, %v", saved, content, err)
	}

	if got := sallyport(t, s.g, "", "sandbox", "list"); !strings.Contains(got.stdout, s.id+"  running") {
		t.Errorf("list: %+v", got)
	}
	if got := sallyport(t, s.g, "", "sandbox", "create", "--port", "80"); got.code != 126 || got.stdout != "" {
		t.Errorf("a port with no grant: %+v", got)
	}
	s.want(printed{"", "missing:", 1}, "", "delete", "missing")
	s.shows([]string{"show"}, "ended (deleted)")
	s.want(printed{"", "sandbox_ended", 125}, "", "exec", "--", "true")
}

func TestSandboxCommandTakesSignalsAndATerminal(t *testing.T) {
	t.Parallel()
	s := newCLISandbox(t, gt.Start(t, gt.Options{}))
	const waiter = `trap 'exit 5' INT; echo ready; while :; do sleep 0.1; done`
	for flag, code := range map[string]int{"-n": 130, "-i": 5} {
		live := s.command("sandbox", "exec", flag, s.id, "--", "sh", "-c", waiter)
		gt.Must(t, live.Start())
		live.await("ready")
		gt.Must(t, live.Process.Signal(syscall.SIGINT))
		live.wantCode(code)
	}
	gt.Eventually(t, "the interrupted programs to end", func() bool {
		return !strings.Contains(s.ok("exec", "--", "sh", "-c", "cat /proc/[0-9]*/cmdline; true"), waiter)
	})

	for _, test := range []struct {
		end  func(keys io.Writer, live *liveCLI) error
		code int
	}{
		{func(keys io.Writer, _ *liveCLI) error { _, err := io.WriteString(keys, "\x03"); return err }, 5},
		{func(_ io.Writer, live *liveCLI) error { return live.Process.Signal(syscall.SIGTERM) }, 143},
	} {
		keys, terminal, err := pty.Open()
		gt.Must(t, err)
		defer keys.Close()
		defer terminal.Close()
		gt.Must(t, pty.Setsize(keys, &pty.Winsize{Rows: 31, Cols: 97}))
		before, err := term.GetState(int(terminal.Fd()))
		gt.Must(t, err)
		// The size is sent ahead of the first key, and not always ahead of the program's start.
		live := s.command("sandbox", "exec", "-t", s.id, "--", "sh", "-c", `echo ask; read line; echo "got $line"; stty size; trap 'stty size' WINCH; `+waiter)
		live.Stdin, live.Stdout, live.Stderr = terminal, terminal, terminal
		live.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
		gt.Must(t, live.Start())
		go func() { _, _ = io.Copy(live, keys) }()
		live.await("ask\r\n")
		_, err = io.WriteString(keys, "typed\r")
		gt.Must(t, err)
		live.await("ask\r\ntyped\r\ngot typed\r\n31 97\r\nready\r\n") // echoed once, by the far terminal alone
		gt.Must(t, pty.Setsize(keys, &pty.Winsize{Rows: 40, Cols: 120}))
		live.await("40 120")
		gt.Must(t, test.end(keys, live))
		live.wantCode(test.code)
		if after, err := term.GetState(int(terminal.Fd())); err != nil || *after != *before {
			t.Errorf("the terminal was left as %+v, %v", after, err)
		}
	}
}

func TestSandboxCommandCopiesFiles(t *testing.T) {
	t.Parallel()
	s := newCLISandbox(t, cliWorkspaces(t), "--disk", "64MiB")
	const odd = "a b?#%\x1b[2J\u202e"
	tree, back := t.TempDir(), t.TempDir()
	gt.WriteFile(t, tree+"/sub/"+odd, "odd")
	gt.Must(t, errors.Join(os.WriteFile(tree+"/tool", []byte("#!/bin/sh\nid -u\n"), 0o755), os.Symlink("sub", tree+"/link"), syscall.Mkfifo(tree+"/pipe", 0o600)))
	s.want(printed{"", "left out", 0}, "", "put", tree, "repo")
	s.want(printed{"65534\n", "", 0}, "", "exec", "--user", "65534", "--cwd", "repo", "--", "./tool")
	if got := s.run("", "exec", "--", "head", "-c", "40000000", "/dev/zero"); got.code != 0 || !strings.Contains(got.stderr, "of its 40000000 bytes were left out") {
		t.Errorf("long output: exit %d, %q", got.code, got.stderr)
	}
	s.want(printed{}, "\x00\xff", "put", "-", "/etc/canary", "--mode", "600")
	s.want(printed{"\x00\xff", "", 0}, "", "get", "/etc/canary", "-")
	s.shows([]string{"stat", "/etc/canary"}, "file 0600 2 ")
	s.ok("put", tree+"/tool", "bin/")
	s.ok("mv", "bin/tool", "bin/moved")
	s.ok("get", "bin/moved", back)
	if info, err := os.Stat(back + "/moved"); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("a program that went in and out: %v, %v", info, err)
	}
	s.ok("exec", "--", "sh", "-c", `touch "$(printf 'repo/sub/\377')"; ln -s "$0" repo/out`, back+"/moved")
	s.shows([]string{"ls"}, "bin", "repo")
	s.shows([]string{"ls", "repo/"}, "link -> sub", "file 0755")
	s.shows([]string{"ls", "repo/sub"}, `a b?#%\x1b[2J\u202e`, `\xff`)
	s.ok("get", "repo", back+"/repo")
	if content, err := os.ReadFile(back + "/repo/link/" + odd); string(content) != "odd" {
		t.Errorf("a folder that went in and out: %q, %v", content, err)
	}
	s.want(printed{"", "is a link", 1}, "", "get", "/etc/canary", back+"/repo/out")
	s.want(printed{}, s.ok("get", "repo/sub", "-"), "put", "--tar", "-", "copy")
	s.want(printed{"odd", "", 0}, "", "get", "copy/"+odd, "-")
	s.want(printed{"", "copy:", 1}, "", "rm", "copy")
	s.want(printed{"", "the path is empty", 1}, "", "rm", "-r", "", "copy")
	s.want(printed{"", "file_not_found", 1}, "", "get", "copy", back+"/none")
	s.want(printed{"", "in octal", 1}, "", "put", tree+"/tool", "--mode", "4755")
}

func TestSandboxCommandKeepsDisks(t *testing.T) {
	t.Parallel()
	s := newCLISandbox(t, cliWorkspaces(t), "--disk", "64MiB")
	s.want(printed{}, "kept", "put", "-", "note\x1b")
	s.shows([]string{"changes"}, `added file 0644 4 /workspace/note\x1b`)
	snapshot := strings.TrimSpace(s.ok("snapshot", "--ttl", "5m"))
	if got := sallyport(t, s.g, "", "sandbox", "snapshots"); !strings.Contains(got.stdout, snapshot+"  "+s.id) {
		t.Errorf("snapshots: %+v", got)
	}
	copied := newCLISandbox(t, s.g, "--snapshot", snapshot)
	if got := sallyport(t, s.g, "", "sandbox", "delete-snapshot", snapshot, snapshot); got.code != 1 || strings.Count(got.stderr, "not_found") != 1 {
		t.Errorf("deleting a snapshot twice: %+v", got)
	}
	copied.want(printed{"kept", "", 0}, "", "get", "note\x1b", "-")

	token := s.g.Agent.Token
	s.g.Stop()
	s.g = serveCold(t, s.g.Dir)
	s.g.Agent.Token = token
	s.shows([]string{"show"}, "suspended", "64MiB, kept")
	s.want(printed{"kept", "was resumed", 0}, "", "get", "note\x1b", "-")
}

func TestForwardCommand(t *testing.T) {
	t.Parallel()
	s := newCLISandbox(t, cliWorkspaces(t), "--port", "3000", "--port", "3001")
	for want, args := range map[string][]string{
		"its ports: 3000,3001": {s.id, "0:80"}, "not_found": {"missing", "0:3000"}, "from 1 to 65535": {s.id, "0"},
	} {
		if got := sallyport(t, s.g, "", append([]string{"forward"}, args...)...); got.code != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: want %q, got %+v", args, want, got)
		}
	}
	content := strings.Repeat("0123456\xff", 625_000)
	s.want(printed{}, content, "put", "-", "large")
	server := strings.TrimSpace(s.ok("exec", "-d", "--", "python3", "-um", "http.server", "-b", "127.0.0.1", "3000"))
	gt.Eventually(t, "the server to listen", func() bool { return strings.Contains(s.ok("output", server), "Serving") })

	live := s.command("forward", s.id, "0:3000", "127.0.0.1:0:3001")
	gt.Must(t, live.Start())
	live.await("-> 3001\n")
	words := strings.Fields(live.printed())
	if conn, err := net.Dial("tcp", words[3]); err == nil { // the reset may overtake the end of the dial
		defer conn.Close()
	}
	live.await("a connection to port 3001 failed")
	response, err := http.Get("http://" + words[0] + "/large")
	gt.Must(t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); err != nil || string(got) != content {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	s.ok("delete")
	live.wantCode(1)
	live.await("the sandbox has ended: deleted")
}
