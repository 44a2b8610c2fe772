package guest_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
)

func read(t *testing.T, sandbox runner.Sandbox, path string) (string, error) {
	_, file, err := sandbox.Get(t.Context(), path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	return string(content), err
}

func fails(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

func TestFilesComeBackAsTheyWent(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		noise := make([]byte, 3*mebibyte+1)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for path, content := range map[string]string{
			"empty": "", "/tmp/a/b/c": "x", "noise": string(noise), "-rf": "x", "a b\n\t'\"$(x)\\*": "x", "é\xff": "x", "..a": "x",
			strings.Repeat("n", 255): "x",
		} {
			must(t, sandbox.Put(t.Context(), runner.Entry{Path: path}, strings.NewReader(content)))
			got, err := read(t, sandbox, path)
			if err != nil || got != content {
				t.Errorf("%q came back as %d bytes: %v", path, len(got), err)
			}
		}

		when := time.Unix(1_700_000_000, 0)
		want := []runner.Entry{
			{Path: "file\xff", Size: 2, Mode: 0o775, ModTime: when},
			{Path: "folder", Mode: fs.ModeDir | 0o750, ModTime: when},
			{Path: "link", Size: 7, Mode: fs.ModeSymlink | 0o777, ModTime: when, Link: "nowhere"},
		}
		for _, entry := range want {
			entry.Path = "tree/" + entry.Path
			must(t, sandbox.Put(t.Context(), entry, strings.NewReader("ab")))
			got, err := sandbox.Stat(t.Context(), entry.Path)
			must(t, err)
			equal(t, "entry", fmt.Sprint(got.Path, got.Mode, got.Link), fmt.Sprint(entry.Path, entry.Mode, entry.Link))
		}
		got, err := sandbox.List(t.Context(), "tree")
		must(t, err)
		got[1].Size = 0 // a folder's is the file system's affair
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		root, err := sandbox.Stat(t.Context(), "/")
		must(t, err)
		equal(t, "the root is a folder", root.Mode.IsDir(), true)
	})
}

func TestPutIsAtomic(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		put := func(size int64, content io.Reader) error {
			return sandbox.Put(t.Context(), runner.Entry{Path: "file", Size: size}, content)
		}
		must(t, put(0, strings.NewReader("old")))
		broken := errors.New("broken")
		fails(t, "a broken upload", put(0, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(broken))), broken)
		fails(t, "a short upload", put(4, strings.NewReader("new")), io.ErrUnexpectedEOF)
		fails(t, "an endless upload", put(0, rand.NewChaCha8([32]byte{})), runner.ErrNoSpace)
		eventually(t, "only the old file", func() bool { return succeed(t, sandbox, shell("ls -A; cat file")) == "file\nold" })
		must(t, put(0, strings.NewReader(strings.Repeat("x", 15*mebibyte))))
	})
}

func TestFileCallsCannotReachOrHangTheGuest(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell(`mkfifo fifo; ln -s /proc/self self; ln -s /proc/self/mem mem; ln -s /proc/1/fd/0 in; ln -s /proc/self/fd/1 out
			ln -s loop loop; ln -s /dev/zero zero; mkdir folder; touch closed; chmod 0 closed`))
		for path, want := range map[string]error{
			"mem": fs.ErrPermission, "self/environ": fs.ErrPermission, "/proc/thread-self/maps": fs.ErrPermission, "closed": fs.ErrPermission,
			"in": runner.ErrFileType, "out": runner.ErrFileType, "/dev/stdin": runner.ErrFileType, "fifo": runner.ErrFileType,
			"zero": runner.ErrFileType, "/dev/ptmx": runner.ErrFileType, "loop": runner.ErrFileType, "folder": runner.ErrFileType,
			"missing": fs.ErrNotExist, "../etc/passwd": fs.ErrInvalid, "a\x00": fs.ErrInvalid, strings.Repeat("n", 256): fs.ErrInvalid,
		} {
			_, err := read(t, sandbox, path)
			fails(t, "getting "+path, err, want)
		}
		for path, want := range map[string]error{
			"self/fd/1": fs.ErrPermission, "self/mem": fs.ErrPermission, "self/oom_score_adj": fs.ErrPermission, "/etc/new": fs.ErrPermission,
			"/.sallyport/guest": fs.ErrPermission, "fifo/a": runner.ErrFileType, "folder": runner.ErrFileType, "..": fs.ErrInvalid,
			"out": nil, "mem": nil, "fifo2": nil, // a link is replaced, not followed
		} {
			fails(t, "putting "+path, sandbox.Put(t.Context(), runner.Entry{Path: path}, strings.NewReader("junk")), want)
		}
		for path, want := range map[string]error{"self/fd": fs.ErrPermission, "fifo": runner.ErrFileType, "closed": runner.ErrFileType} {
			_, err := sandbox.List(t.Context(), path)
			fails(t, "listing "+path, err, want)
		}
		_, err := sandbox.Stat(t.Context(), "self/fd/0")
		fails(t, "describing a stream", err, fs.ErrPermission)
		equal(t, "output", succeed(t, sandbox, command("cat", "out", "mem").file("fifo", "")), "junkjunk")
	})
}

func TestAFileThatShrinksIsAnError(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell("truncate -s 1G file"))
		_, file, err := sandbox.Get(t.Context(), "file")
		must(t, err)
		defer file.Close()
		succeed(t, sandbox, shell(": >file")) // an unread download holds nothing else up
		_, err = io.Copy(io.Discard, file)
		fails(t, "reading", err, io.ErrUnexpectedEOF)
	})
}

func TestCollect(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell(`mkdir -p out/deep/er many; printf 1 >top.png; printf 22 >out/a.png; printf 333 >out/deep/er/b.png; : >out/c.txt
			ln -s /etc/passwd out/link.png; ln -s /etc out/etc; mkfifo out/fifo.png; cd many; seq 1001 | xargs touch`))
		for _, c := range []struct {
			patterns string
			limit    int64
			status   runner.Status
			files    string
		}{
			{"out/*.png", 9, runner.StatusExited, "out/a.png=22 "},
			{"**/*.png top.png", 6, runner.StatusExited, "out/a.png=22 out/deep/er/b.png=333 top.png=1 "},
			{"out/**", 9, runner.StatusExited, "out/a.png=22 out/c.txt= out/deep/er/b.png=333 "},
			{"*", 9, runner.StatusExited, "top.png=1 "}, // and not the script
			{"out/etc/passwd ../etc/passwd /etc/passwd none", 9999, runner.StatusExited, ""},
			{"**/*.png", 5, runner.StatusOutputLimit, "out/a.png=22 out/deep/er/b.png=333 "},
		} {
			got := run(t, sandbox, python("").with(func(j *job) { j.Collect, j.Limits.CollectBytes = strings.Fields(c.patterns), c.limit }))
			var files strings.Builder
			for _, file := range got.Files {
				fmt.Fprintf(&files, "%s=%s ", file.Path, file.Content)
			}
			equal(t, "status for "+c.patterns, got.Status, c.status)
			equal(t, "files for "+c.patterns, files.String(), c.files)
		}
		collecting := func(source, pattern string) outcome {
			return run(t, sandbox, shell(source).with(func(j *job) { j.Collect = []string{pattern} }))
		}
		equal(t, "status for too many files", collecting(":", "many/*").Status, runner.StatusOutputLimit)
		equal(t, "status for a sparse giant", collecting("truncate -s 1T giant", "giant").Status, runner.StatusOutputLimit)
		equal(t, "files after a crash", len(collecting("kill -9 $$", "top.png").Files), 1)
		equal(t, "status for an unreadable file", collecting("chmod 0 top.png", "top.png").Status, runner.StatusFailed)
	})
}

func TestTheScriptIsGoneAfterwards(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		j := command("sh", "/tmp/a/b/main.sh").with(func(j *job) { j.Program.Script, j.IO.Script = j.Args[1], []byte("echo $0") })
		equal(t, "output", succeed(t, sandbox, j), "/tmp/a/b/main.sh\n")
		j.Args[0] = "missing"
		equal(t, "exit code", run(t, sandbox, j).ExitCode, 127)
		equal(t, "files", succeed(t, sandbox, command("ls", "-A", "/tmp")), "")
	})
}
