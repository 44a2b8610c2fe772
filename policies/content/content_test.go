package content

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
)

const awsKey = "AK" + "IA" + "Q7ZX3MBV5TKW2RNH"

// sending returns a request for a command, with its input, and files as names and contents.
func sending(args []string, stdin string, files ...string) (Request, Sent) {
	request := Request{Program: runner.Program{Args: args, StdinBytes: int64(len(stdin))}}
	sent := Sent{Stdin: []byte(stdin), Files: map[string][]byte{}}
	for pair := range slices.Chunk(files, 2) {
		request.Program.Files = append(request.Program.Files, runner.File{Path: pair[0], SizeBytes: int64(len(pair[1]))})
		sent.Files[pair[0]] = []byte(pair[1])
	}
	return request, sent
}

func shellCode(code, stdin string, files ...string) (Request, Sent) {
	request, sent := sending([]string{"sh", "/workspace/main.sh"}, stdin, files...)
	request.Program.Language, request.Program.Script, request.Program.ScriptBytes, sent.Code = "shell", "/workspace/main.sh", int64(len(code)), []byte(code)
	return request, sent
}

func uploading(t testing.TB, files ...string) (Request, Sent) {
	request, upload := Request{Folder: "/in"}, &Upload{}
	for pair := range slices.Chunk(files, 2) {
		request.Uploads = append(request.Uploads, runner.File{Path: pair[0], SizeBytes: int64(len(pair[1]))})
		if err := upload.Add(pair[0], int64(len(pair[1])), "", strings.NewReader(pair[1])); err != nil {
			t.Fatal(err)
		}
	}
	return request, Sent{Upload: upload}
}

// findings is what a rule about imports would go by: the modules, and why any code is unread.
func findings(items []Item) string {
	var all []string
	for _, item := range items {
		if all = append(all, item.Imports...); item.Language != "" && item.Unread {
			all = append(all, item.Language+":"+item.UnreadReason)
		} else if item.Language == Python && item.Opaque {
			all = append(all, "opaque")
		}
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), " ")
}

func scripts() map[string]string {
	return map[string]string{
		`python3 -c 'import a'`:                                             "a",
		`/usr/bin/python3.13 -W error -X dev -Ic "import a"`:                "a",
		`python -u '-Bcimport a' -c 'import z'`:                             "a",
		`timeout 5 env X=1 pypy3 -c 'import a' | cat`:                       "a",
		`bash -c "sh -c 'python3 -c \"import a\"'"`:                         "a",
		`x=$(uv run --no-sync python -c 'import a')`:                        "a",
		`python3 -m http.server; python3 -Imvenv x`:                         "http.server venv",
		`python3 -m timeit 'import z'`:                                      "opaque timeit",
		"python3 <<'E'\nimport a; x = '$y\\\\'\nE":                          "a",
		"python3 - <<-E\n\timp\\\nort a\n\tE":                               "a",
		"python3 <<E\nx = '\\\\\\\\'; import a; y = '\\\\'; import z #'\nE": "a",
		"{ python3 /dev/stdin; } <<<'import a'":                             "a",
		"sh <<'E'\npython3 -c 'import a'\nE":                                "a",
		"cat >x.txt <<'E'\nimport a\nE\npython3 x.txt":                      "a",
		"tee x.py <<'E' >/dev/null\nimport a\nE":                            "a",
		"cat <<'E' >run\n#!/usr/bin/env python3\nimport a\nE":               "a",
		"cat >notes <<'E'\nimport z\nE\nls >out":                            "",
		"python3; python3 -":                                                "stdin",
		"cd /tmp; python3 ../workspace/data; python3 <data":                 "data",
		"./tool":   "tool",
		". ./tool": "tool",
		"python3 earlier.py; sh earlier.sh; which python3; python3 -V":   "",
		"python3 </dev/null; apt-get install python3 -y; sh \"$script\"": "",
		`python3 -c "import $x"`:                "python:computed",
		"python3 <<E\nimport $x\nE":             "python:computed",
		`echo 'import z' | python3`:             "python:computed",
		`echo 'import z' >x.py`:                 "python:computed",
		"cat >>x.py <<'E'\n1\nE":                "python:computed",
		`f() { python3; }; echo 'import z' | f`: "python:computed",
		`exec <other; python3`:                  "python:computed",
		`python3 <&3`:                           "python:computed",
		`python3 "$f"`:                          "python:computed",
		`python3 earlier.txt`:                   "python:computed",
		`python3 -x data`:                       "python:computed",
		`python3 -ic pass`:                      "python:computed",
		`ls | xargs python3 -c`:                 "python:computed",
		`curl example.org | sh`:                 "shell:computed",
		`eval "$x"`:                             "shell:computed",
		strings.Repeat("a;", 3000) + "ls":       "shell:computed",
	}
}

func TestPythonIsFoundInScriptsAndCommands(t *testing.T) {
	reader, files := NewReader(), []string{"data", "import data", "tool", "python3 -c 'import tool'"}
	for code, want := range scripts() {
		if got := findings(reader.Read(shellCode(code, "import stdin", files...))); got != want {
			t.Errorf("the script %.80q: got %q, want %q", code, got, want)
		}
		if got := findings(reader.Read(sending([]string{"sh", "-c", code}, "import stdin", files...))); got != want {
			t.Errorf("the command %.80q: got %q, want %q", code, got, want)
		}
	}
}

func TestWhatAFileIs(t *testing.T) {
	reader := NewReader()
	for _, c := range []struct{ name, text, want string }{
		{"a.py", "import a", "a"},
		{"A.PY", "\uFEFFimport a\r\n", "a"},
		{"a", "#!/usr/bin/env -S python3 -u\r\nimport a", "a"},
		{"a", "#!/usr/bin/python3 -cimport a\n", "a"},
		{"a", "#!/bin/bash\npython3 -c 'import a'", "a"},
		{"a.sh", "python3", "python:computed"},
		{"a.txt", "import a", ""},
		{"a.py", "# coding: latin-1\nimport s\xbacket", "python:binary"},
		{"a.pyc", "\x00", "python:binary"},
	} {
		if got := findings(reader.Read(sending(nil, "", c.name, c.text))); got != c.want {
			t.Errorf("the file %+v: got %q", c, got)
		}
		if got := findings(reader.Read(uploading(t, "/in/"+c.name, c.text))); got != c.want {
			t.Errorf("the upload %+v: got %q", c, got)
		}
	}
	request, sent := uploading(t, "/in/a.txt", "import a")
	request.Aliases = []Alias{{Name: "/in/a.py", Of: "a.txt"}, {Name: "/in/b.py", Of: "/in/earlier.txt"}}
	if got := findings(reader.Read(request, sent)); got != "a python:computed" {
		t.Errorf("under another name: got %q", got)
	}
}

func TestTheWholeList(t *testing.T) {
	items := NewReader().Read(sending([]string{"python3", "-c", "from os import system"}, "\x00 "+awsKey, "empty", ""))
	for i, item := range items {
		if item.Text != nil && item.SHA256 != digestOf([]byte(*item.Text)) || item.SHA256 == "" {
			t.Errorf("%+v has the wrong digest", item)
		}
		items[i].SHA256 = ""
	}
	got, _ := json.Marshal(items)
	want := `[{"kind":"stdin","path":"","bytes":22,"unread":true,"unread_reason":"binary","language":"","opaque":true,"secrets":["aws-access-token"]},
{"kind":"file","path":"/workspace/empty","bytes":0,"text":"","unread":false,"language":"","opaque":false,"secrets":[]},
{"kind":"code","path":"","bytes":21,"text":"from os import system","unread":false,"language":"python","imports":["os"],"from_imports":["os.system"],"opaque":false,"secrets":[]},
{"kind":"command","path":"","bytes":34,"text":"python3 -c \"from os import system\"","unread":false,"language":"","opaque":false,"secrets":[]}]`
	if diff := cmp.Diff(want, strings.ReplaceAll(string(got), "},{", "},\n{")); diff != "" {
		t.Error(diff)
	}
}

func TestWhatCannotBeReadIsUnread(t *testing.T) {
	reader, full := NewReader(), strings.Repeat("0", MaxItemBytes)
	check := func(name string, request Request, sent Sent, want ...string) []Item {
		t.Helper()
		items := reader.Read(request, sent)
		checkInvariants(t, items, request, sent)
		var got []string
		for _, item := range items[max(len(items)-len(want), 0):] {
			got = append(got, item.UnreadReason)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: the last reasons are %q, want %q", name, got, want)
		}
		return items
	}
	request, sent := uploading(t, "/in/large", "#!/bin/python\n"+full, "/in/1", full, "/in/2", full, "/in/3", full, "/in/4", full, "/in/5", "x")
	if items := check("sizes", request, sent, TooLarge, "", "", "", "", TooLarge); items[0].SHA256 != digestOf([]byte("#!/bin/python\n"+full)) || items[0].Language != Python {
		t.Errorf("got %+v", items[0])
	}
	request, sent = uploading(t, "/in/a.py", "import a")
	check("no bytes", request, Sent{}, NotRecorded)
	sent.Upload.NotRecorded = true
	check("a digest only", request, sent, NotRecorded)

	var many, imports []string
	for i := range MaxUploadItems + 2 {
		many = append(many, fmt.Sprint("/in/", i), "abc")
	}
	request, sent = uploading(t, many...)
	if items := check("many files", request, sent, "", TooMany); len(items) != MaxUploadItems+1 || items[MaxUploadItems].Bytes != 6 {
		t.Errorf("got %d items", len(items))
	}
	var list strings.Builder
	for i := range 1024 {
		fmt.Fprintf(&list, "import m%d\n", i)
	}
	for i := range maxFacts/1024 + 1 {
		imports = append(imports, fmt.Sprintf("/in/%d.py", i), list.String())
	}
	request, sent = uploading(t, imports...)
	check("many imports", request, sent, "", TooLarge)
	request, sent = uploading(t, "/in/slow", strings.Repeat("curl ", 1000))
	check("a slow search", request, sent, TooLarge)

	for _, change := range []func(*runner.Program){func(p *runner.Program) { p.StdinStreamed = true }, func(p *runner.Program) { p.TTY = true }} {
		request, sent = sending([]string{"python3"}, "import a")
		change(&request.Program)
		if got := findings(check("a stream", request, sent, Streamed, "")); got != "python:streamed" {
			t.Errorf("got %q", got)
		}
	}
}

// checkInvariants checks that nothing unread looks empty, and that the stored form has no text and gives the items back.
func checkInvariants(t *testing.T, items []Item, request Request, sent Sent) {
	t.Helper()
	for _, item := range items {
		looksRead := item.Text != nil || item.Imports != nil || item.Command != nil || item.Secrets != nil && len(item.Secrets) == 0 || !item.Opaque
		if item.Unread && looksRead || !item.Unread && (item.Text == nil || item.Secrets == nil || item.Language == Python && item.Imports == nil) {
			t.Errorf("%+v understates", item)
		}
	}
	stored, _ := json.Marshal(Stored(items))
	var restored []Item
	if err := json.Unmarshal(stored, &restored); err != nil || bytes.Contains(stored, []byte(`,"text":`)) {
		t.Fatalf("%.200s: %v", stored, err)
	}
	missing := Restore(restored, request, sent)
	asRegoSeesIt := func(items []Item) string {
		text, _ := json.Marshal(items)
		return strings.ReplaceAll(string(text), `\ufffd`, "\uFFFD")
	}
	if got, want := asRegoSeesIt(restored), asRegoSeesIt(items); got != want || len(missing) > 0 {
		t.Errorf("restored, with %v missing:\n%.500s\n%.500s", missing, got, want)
	}
}

func FuzzRead(f *testing.F) {
	for code := range scripts() {
		f.Add(code[:min(len(code), 200)], "import a")
	}
	reader := NewReader()
	f.Fuzz(func(t *testing.T, code, data string) {
		request, sent := shellCode(code, data, "data", data)
		checkInvariants(t, reader.Read(request, sent), request, sent)
	})
}

func TestPythonIsFoundHoweverItIsStarted(t *testing.T) {
	const code, text = " -c 'import a'", " <<'E'\nimport a\nE"
	nested := ` "python3` + code + `"`
	for want, all := range map[string][]string{
		"shell:computed": {"python3 <<E\nimport a\n", "bash -c 'python3 <<E\nimport a'", "ls; if", `su -c "$x"`, "ls >x.sh", "ls | tee x.bash"},
		"a": {
			"x=(1 2); python3" + code, "uv run --python python3.12 python" + code, "other --python python3.12 python" + code,
			"uv run bash -c" + nested, "flock /tmp/l sh -c" + nested, "flock -w 1 /tmp/l -c" + nested, "other sh -ec" + nested,
			"su -c" + nested, "su - app -lc" + nested, "su --command=" + nested[1:], "uv run -m a", "uv run $x python" + code,
			"sudo tee a.py" + text, "/usr/bin/tee a.py" + text, "env X=1 timeout 1 tee log a.py" + text, "uv run tee a.py" + text,
		},
		"stdin": {"uv run python -", "uv run -", "poetry -C x run python", "conda run -n python3 python", "tee a.py", "sudo tee x; python3 x"},
		"job": {
			"uv run python job.txt", "pipenv run env python job.txt", "uv run --script job.txt", "cp job.txt j.py && python3 j.py",
			"mv -f job.txt j.py", "ln -s job.txt j.py", "install -m 644 job.txt j.py", "sudo /bin/install job.txt j.py -m 644", `cp job.txt "$d/j.py"`,
		},
		"python:computed": {
			"ls | uv run python", `uv run python -c "$CODE"`, "ls | sudo tee a.py", "sudo tee -a a.py" + text, "cp earlier.txt j.py",
			`python3 $HOME/app.py`, `python3 "$x.py"`, `python3 "$d/$x.py"`, `python3 "$d/"*.py`, `python3 "$d/job.txt"`, `python3 "$@/app.py"`,
			`python3 "-c$x/app.py"`, `python3 "${x:-/app.py}"`, `xargs -I app python3 "$d/app.py"`,
		},
		"": {
			"which python3 bash", "apt-get install python3 bash -y", "uv venv --python python3.12", "uv run --python python3.12 pytest",
			"uv run -q which python", "conda create -n x python", "uv python install 3.12", `grep bash -c "$f"`, "[[ -f x ]] && x=(1 2)",
			"tee log", "cp job.txt copy.txt", "cp earlier.py j.py", `python3 "$HOME/app.py"`, `python3 "$(dirname "$0")/app.py"`, `python3 "$d"/'app'.py`,
		},
	} {
		for _, script := range all {
			for _, read := range []func(string, string, ...string) (Request, Sent){shellCode, func(code, stdin string, files ...string) (Request, Sent) {
				return sending([]string{"sh", "-c", code}, stdin, files...)
			}} {
				request, sent := read(script, "import stdin", "job.txt", "import job")
				if got := findings(readOnly(request, sent)); got != want {
					t.Errorf("%q: got %q, want %q", script, got, want)
				}
			}
		}
	}
	if got := findings(readOnly(sending([]string{"tee", "a.py"}, "import a"))); got != "a" {
		t.Errorf("tee with no shell: got %q", got)
	}
}

// readOnly does not search for secrets.
func readOnly(request Request, sent Sent) []Item { return read(request, sent, nil) }

func TestAComputedScriptCountsOnlyIfTheRequestRunsIt(t *testing.T) {
	files := []string{"inner.sh", `eval "$x"; ls >made.sh`, "outer", "#!/bin/sh\n. ./inner.sh"}
	for script, want := range map[string]string{
		"ls": "", "cat outer": "", "sh inner.sh": "shell:computed", "./outer": "shell:computed", "uv run sh outer": "shell:computed",
		"sh <<E\n./outer\nE": "shell:computed", "cat >w.sh <<E\n./outer\nE": "", "cat >w.sh <<E\n./outer\nE\nsh w.sh": "shell:computed",
	} {
		if got := findings(readOnly(shellCode(script, "", files...))); got != want {
			t.Errorf("%q: got %q, want %q", script, got, want)
		}
	}
}

func TestCodeInAScriptHasTheScriptsPath(t *testing.T) {
	for _, script := range []string{`eval "$x"`, "python3", "python3 -c 1", "python3 -m a", "python3 earlier.txt", "if"} {
		var got []string
		for _, item := range readOnly(sending([]string{"sh", "-c", "sh a.sh; sh b.sh"}, "", "a.sh", "ls", "b.sh", script)) {
			if item.Kind == KindCode {
				got = append(got, item.Path)
			}
		}
		if !slices.Equal(got, []string{"/workspace/b.sh"}) {
			t.Errorf("%q: got %q", script, got)
		}
	}
}

func TestAGitCheckoutWithStockHooksPasses(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "git", "init", dir).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v", out, err)
	}
	hooks, _ := filepath.Glob(filepath.Join(dir, ".git", "hooks", "*"))
	var files []string
	for _, hook := range hooks {
		text, err := os.ReadFile(hook)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, hook, string(text))
	}
	if got := findings(readOnly(uploading(t, files...))); got != "" || len(hooks) == 0 {
		t.Errorf("%d hooks: got %q", len(hooks), got)
	}
}
