package guest_test

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

const mebibyte = 1 << 20

// job is a program with its streams.
type job struct {
	runner.Program
	runner.IO
	// ctx, if set, replaces the test's.
	ctx context.Context
}

type outcome struct {
	runner.Result
	stdout, stderr string
}

func command(args ...string) job {
	j := job{Program: runner.Program{Args: args, WorkDir: runner.Workspace, Limits: runner.ProgramLimits{
		CPUTimeMS: 30_000, TimeoutMS: 90_000, OpenFiles: 64, OutputBytes: mebibyte, CollectBytes: mebibyte,
	}}}
	return j.env("PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8", "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1")
}

func shell(source string) job { return command("sh", "-c", source) }

func python(source string) job {
	j := command("python3", "/workspace/main.py")
	j.Language, j.Program.Script, j.IO.Script = "python", j.Args[1], []byte(source)
	return j
}

// env sets each NAME=value, and removes each bare NAME.
func (j job) env(entries ...string) job {
	values := map[string]string{}
	maps.Copy(values, j.IO.Env)
	for _, entry := range entries {
		name, value, set := strings.Cut(entry, "=")
		if values[name] = value; !set {
			delete(values, name)
		}
	}
	j.IO.Env, j.Program.Env = values, slices.Sorted(maps.Keys(values))
	return j
}

func (j job) file(path, content string) job {
	files := map[string][]byte{path: []byte(content)}
	maps.Copy(files, j.IO.Files)
	j.IO.Files, j.Program.Files = files, append(slices.Clone(j.Program.Files), runner.File{Path: path, SizeBytes: int64(len(content))})
	return j
}

func (j job) with(edit func(*job)) job {
	edit(&j)
	return j
}

func run(t testing.TB, sandbox runner.Sandbox, j job) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if j.Stdout == nil {
		j.Stdout = &stdout
	}
	j.Stderr = &stderr
	result, err := sandbox.Run(cmp.Or(j.ctx, t.Context()), j.Program, j.IO)
	if err != nil {
		t.Errorf("%q did not start: %v", j.Args, err)
	}
	return outcome{result, stdout.String(), stderr.String()}
}

// succeed returns the output of a program that must exit with 0.
func succeed(t testing.TB, sandbox runner.Sandbox, j job) string {
	t.Helper()
	got := run(t, sandbox, j)
	if got.Status != runner.StatusExited || got.ExitCode != 0 {
		t.Fatalf("%q gave %+v", j.Args, got)
	}
	return got.stdout
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eachTier(t *testing.T, test func(t *testing.T, tier string)) {
	t.Parallel()
	for _, tier := range enginetest.Tiers() {
		t.Run(tier, func(t *testing.T) { test(t, tier) })
	}
}

func eachSandbox(t *testing.T, test func(t *testing.T, sandbox runner.Sandbox)) {
	eachTier(t, func(t *testing.T, tier string) { test(t, enginetest.Start(t, tier)) })
}

// unthrottled is for tests that do much work in one sandbox.
func unthrottled(launch *runner.Launch) { launch.Container.Limits.Millicores = 1000 }

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// screen is output that a test reads while the program runs.
type screen struct {
	mu   sync.Mutex
	text []byte
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, p...)
	return len(p), nil
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.text)
}

func (s *screen) await(t testing.TB, text string) {
	t.Helper()
	eventually(t, text, func() bool { return strings.Contains(s.String(), text) })
}

// background starts a program, and returns its output and a wait for its end.
func background(t testing.TB, sandbox runner.Sandbox, j job) (*screen, func() outcome) {
	output, done := &screen{}, make(chan outcome, 1)
	j.Stdout = output
	go func() { done <- run(t, sandbox, j) }()
	return output, func() outcome { return <-done }
}

// processNames lists what runs beside the guest and the shell that looks.
func processNames(t testing.TB, sandbox runner.Sandbox) string {
	t.Helper()
	return succeed(t, sandbox, shell(`for p in /proc/[0-9]*; do case $p in /proc/1|/proc/$$) ;; *) read -r n <$p/comm && echo $n;; esac; done; :`))
}

func withSharedMemory(launch *runner.Launch) { launch.Container.ShmBytes = mebibyte }
