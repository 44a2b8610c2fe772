package request

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

func parse(action, text string) (Parsed, error) {
	var body client.Request
	if err := Decode([]byte(text), &body); err != nil {
		return Parsed{}, err
	}
	return Parser{Languages: config.Default().Languages}.Parse(action, body)
}

func withCommand(members string) string { return `{"command": ["true"], ` + members + `}` }

var refused = []struct{ action, body, field string }{
	{"run", `{"code": "x"}`, "/language"},
	{"run", `{"language": "cobol", "code": "x"}`, "/language"},
	{"run", `{"command": "ls -l"}`, "/command"},
	{"run", `{"command": [""]}`, "/command/0"},
	{"run", `{"command": ["echo", "a\u0000b"]}`, "/command/1"},
	{"run", `{"command": ["echo", "\ud800"]}`, "/command/1"},
	{"run", withCommand(`"language": "python"`), "/language"},
	{"run", withCommand(`"code": "x"`), "/command"},
	{"run", withCommand(`"\u0063ommand": ["id"]`), "/command"},
	{"run", withCommand(`"ttl": "1m"`), "/ttl"},
	{"run", withCommand(`"env": {"": "x"}`), "/env"},
	{"run", withCommand(`"env": {"A": 1}`), "/env/A"},
	{"run", withCommand(`"env": {"A": "1", "A": "2"}`), "/env/A"},
	{"run", withCommand(`"stdin": "!", "stdin_encoding": "base64"`), "/stdin"},
	{"run", withCommand(`"stdin": "x", "stdin_encoding": "hex"`), "/stdin_encoding"},
	{"run", withCommand(`"files": [{"path": "../etc/x"}]`), "/files/0/path"},
	{"run", withCommand(`"files": [{"path": "/etc/x", "mode": "4755"}]`), "/files/0/mode"},
	{"run", withCommand(`"background": true`), "/background"},
	{"run", withCommand(`"ports": [80]`), "/ports"},
	{"exec", withCommand(`"tty_size": {"rows": 1, "cols": 1}`), "/tty_size"},
	{"exec", withCommand(`"tty": true, "tty_size": {"rows": 1}`), "/tty_size"},
	{"exec", withCommand(`"background": true, "collect": ["*"]`), "/collect"},
	{"exec", withCommand(`"limits": {"disk": "1GiB"}`), "/limits/disk"},
	{"create", `{"cwd": "/etc"}`, "/cwd"},
	{"run", withCommand(`"files": [{"path": "a/../../x"}]`), "/files/0/path"},
	{"run", withCommand(`"files": [{"path": "/workspace/../x"}]`), "/files/0/path"},
	{"run", withCommand(`"files": [{"path": "."}]`), "/files/0/path"},
	{"run", withCommand(`"files": [{"path": "` + strings.Repeat("n", 256) + `"}]`), "/files/0/path"},
	{"run", withCommand(`"files": [{"path": "a"}, {"path": "./a"}]`), "/files/1/path"},
	{"run", withCommand(`"files": [{"path": "a/b/c"}, {"path": "a"}]`), "/files/0/path"},
	{"run", withCommand(`"collect": ["../*"]`), "/collect/0"},
	{"run", withCommand(`"collect": ["["]`), "/collect/0"},
	{"run", withCommand(`"egress": ["example.org"]`), "/egress/0"},
	{"run", withCommand(`"egress": ["0x7f.1:80"]`), "/egress/0"},
	{"run", withCommand(`"egress": ["a@example.org:80"]`), "/egress/0"},
	{"run", withCommand(`"caches": ["a", "a"]`), "/caches/1"},
	{"run", withCommand(`"limits": {"memory": "lots"}`), "/limits/memory"},
	{"run", withCommand(`"limits": {"memory": true}`), "/limits/memory"},
	{"run", withCommand(`"limits": {"timeout": 8}`), "/limits/timeout"},
	{"run", withCommand(`"limits": {"pids": 1.5}`), "/limits/pids"},
	{"run", withCommand(`"limits": {"pids": 9007199254740993}`), "/limits/pids"},
	{"run", withCommand(`"limits": {"cpus": 1e300}`), "/limits/cpus"},
	{"run", withCommand(`"container": {"namespaces": {"net": "host"}}`), "/container/namespaces/net"},
	{"run", withCommand(`"container": {"mounts": [{"source": "etc", "target": "/in"}]}`), "/container/mounts/0/source"},
	{"run", withCommand(`"container": {"tmpfs": [{"target": "tmp"}]}`), "/container/tmpfs/0/target"},
	{"create", `{"command": ["true"]}`, "/command"},
	{"exec", withCommand(`"image": "other"`), "/image"},
	{"exec", withCommand(`"limits": {"memory": "1g"}`), "/limits/memory"},
	{"exec", withCommand(`"container": {"cap_drop": []}`), "/container"},
}

func TestRefusalsNameTheField(t *testing.T) {
	for _, test := range refused {
		_, err := parse(test.action, test.body)
		if p, ok := errors.AsType[*problem.Error](err); !ok || p.Status != 400 || p.Field != test.field {
			t.Errorf("%.100s: want a 400 at %s, got %#v", test.body, test.field, err)
		}
	}
}

func TestSizesAreReadAsPeopleTypeThem(t *testing.T) {
	for _, size := range []string{`67108864`, `"67108864"`, `"64m"`, `"64MB"`, `"64 MiB"`, `"64mib"`} {
		r, err := parse("run", withCommand(`"limits": {"memory": `+size+`, "cpus": 0.5, "pids": null}`))
		if limits := r.Facts.Limits; err != nil || *limits.MemoryBytes != 64<<20 || *limits.Millicores != 500 || limits.PIDs != nil {
			t.Errorf("%s: got %+v, %v", size, limits, err)
		}
	}
}

func TestBracketsInTextAreNotDepth(t *testing.T) {
	if _, err := parse("run", withCommand(`"stdin": "\\\"`+strings.Repeat("[{", 99)+`"`)); err != nil {
		t.Error(err)
	}
}

func checkInside(t *testing.T, name string) {
	t.Helper()
	if !strings.HasPrefix(path.Join(runner.Workspace, name), runner.Workspace+"/") || path.Clean(name) != name || path.IsAbs(name) {
		t.Errorf("%q is not a clean path inside the workspace", name)
	}
}

func TestAcceptedPathsStayInTheWorkspace(t *testing.T) {
	random, parts := rand.New(rand.NewPCG(1, 2)), []string{"..", ".", "/", "/", "a", "...", "/workspace", `\`, " "}
	accepted := 0
	for range 20_000 {
		var name string
		for range random.IntN(7) {
			name += parts[random.IntN(len(parts))]
		}
		if clean, err := workspacePath("/path", name); err == nil {
			accepted++
			checkInside(t, clean)
		}
	}
	if accepted < 1000 {
		t.Errorf("only %d paths were accepted", accepted)
	}
}

func FuzzParse(f *testing.F) {
	for _, test := range refused {
		f.Add(test.body)
	}
	f.Add(`{"language": "shell", "code": "a | b", "env": {"A": "b"}, "files": [{"path": "main.sh", "content": "eA==", "encoding": "base64"}], "collect": ["*"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parse(policies.ActionRun, text)
		if err != nil {
			if p, ok := errors.AsType[*problem.Error](err); !ok || p.Status/100 != 4 {
				t.Fatalf("not a caller's problem: %v", err)
			}
			return
		}
		// What was accepted means the same to a second, laxer reader.
		var again client.Request
		if err := json.Unmarshal([]byte(strings.TrimPrefix(text, "\uFEFF")), &again); err != nil || (again.Code == "" && !slices.Equal(again.Command, r.Facts.Program.Args)) {
			t.Errorf("read as %q and as %q, %v", r.Facts.Program.Args, again.Command, err)
		}
		for _, file := range r.Facts.Program.Files {
			// Policy sees each file under one name: relative inside the workspace, and absolute outside it.
			if !path.IsAbs(file.Path) {
				checkInside(t, file.Path)
			} else if path.Clean(file.Path) != file.Path || strings.HasPrefix(file.Path+"/", runner.Workspace+"/") {
				t.Errorf("%q is not a clean path outside the workspace", file.Path)
			}
			if runner.Workspace+"/"+file.Path == r.Facts.Program.Script {
				t.Errorf("the script replaces %q", file.Path)
			}
		}
	})
}
