package backendtest

import (
	"strconv"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func (s suite) limits(t *testing.T) {
	for _, c := range []struct {
		want   runner.Status
		source string
		edit   func(*runner.ProgramLimits)
	}{
		{runner.StatusTimeout, "import time; time.sleep(60)", func(l *runner.ProgramLimits) { l.TimeoutMS = 300 }},
		{runner.StatusCPULimit, "while True: pass", func(l *runner.ProgramLimits) { l.CPUTimeMS = 1000 }},
		{runner.StatusOutputLimit, "while True: print('x' * 999)", func(l *runner.ProgramLimits) { l.OutputBytes = 10_000 }},
	} {
		t.Run(string(c.want), func(t *testing.T) {
			program := enginetest.Python(c.source)
			c.edit(&program.Limits)
			if ran := enginetest.Run(t, s.start(t), program); ran.Status != c.want {
				t.Errorf("got %+v", ran.Result)
			}
		})
	}
	sandbox := s.start(t)
	for _, c := range []struct{ name, source, want string }{
		{"open files", `print(attempt(lambda: [os.dup(0) for _ in range(64)]))`, "EMFILE"},
		{"tmpfs size", `
f = open("/tmp/full", "wb", 0)
fill = lambda mib: [f.write(bytes(1 << 20)) for _ in range(mib)]
print(attempt(fill, 15), attempt(fill, 3))
os.remove("/tmp/full")`, "succeeded ENOSPC"},
	} {
		t.Run(c.name, func(t *testing.T) { probe(t, sandbox, c.source, c.want) })
	}
}

// cpuShare looks for the pauses in which a share of 0.3 CPUs leaves a busy program.
// It asks the wall clock, because gVisor counts a pause as CPU time. A busy machine
// only adds pauses, though it may make them as short as a time slice.
func (s suite) cpuShare(t *testing.T) {
	launch := s.launch()
	launch.Container.Limits.Millicores = 300
	probe(t, enginetest.StartOn(t, s.backend, launch), `
import time
began = last = time.monotonic()
paused = 0
while last - began < 1:
    now = time.monotonic()
    paused += now - last if now - last > 0.0002 else 0
    last = now
print(paused > 0.5 or paused)`, "True")
}

// memory would pass the second step if the sandbox could swap.
func (s suite) memory(t *testing.T) {
	sandbox := s.start(t)
	probe(t, sandbox, `print(len(b"x" * (48 << 20)) >> 20)`, "48")
	c := enginetest.Container(s.tier)
	over := strconv.FormatInt((c.Limits.MemoryBytes+c.Overhead.MemoryBytes)*5/4, 10)
	if ran := enginetest.Run(t, sandbox, enginetest.Python(`b"x" * `+over)); ran.Status != runner.StatusOutOfMemory {
		t.Errorf("got %+v", ran)
	}
}

func (s suite) processes(t *testing.T) {
	const source = `
import os, signal
made = 0
try:
    while made < 200:
        os.posix_spawn("/bin/sleep", ["sleep", "60"], {})
        made += 1
except BlockingIOError:
    print(made, end="", flush=True)
os.kill(os.getpid(), signal.SIGKILL)`
	c := enginetest.Container(s.tier)
	ran := enginetest.Run(t, s.start(t), enginetest.Python(source))
	made, err := strconv.ParseInt(ran.Stdout, 10, 64)
	if err != nil || made < c.Limits.PIDs-1 || made >= ifEnforced(s, "pids", 2*c.Limits.PIDs, 200) {
		t.Errorf("with a limit of %d processes: %+v", c.Limits.PIDs, ran)
	}
}

func (s suite) deadline(t *testing.T) {
	for life := 2 * time.Second; ; life *= 2 {
		launch := s.launch()
		launch.Deadline = time.Now().Add(life)
		sandbox, err := s.backend.Start(t.Context(), launch)
		if err != nil && time.Now().After(launch.Deadline) && life < time.Minute {
			continue // the machine is too busy for so short a life
		}
		if err != nil {
			t.Fatal(err)
		}
		defer sandbox.Close()
		select {
		case <-sandbox.Done():
			if early := time.Until(launch.Deadline); early > time.Second {
				t.Errorf("it ended %v early", early)
			}
		case <-time.After(life + time.Minute):
			t.Error("it outlived its deadline")
		}
		return
	}
}
