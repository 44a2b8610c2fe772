//go:build linux && (amd64 || arm64)

package supervisor

import (
	_ "embed"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

//go:embed sitecustomize.py
var sitecustomize []byte

//go:embed freeze.py
var freezeSource []byte

// maxHandover fits in an empty pipe, and is less than exec accepts.
const maxHandover = 60 << 10

// interpreter is a started Python that waits for one program.
type interpreter struct {
	job     *job
	stdio   *stdio
	request *pipe
	// What it was started with:
	command, file, workDir string
	env                    []string
	preloaded              bool
	user                   *account
}

// fixedEnv returns the variables that a program must share with the interpreter. With modules that is
// all of them, since there is no telling which ones a library's C code has read.
func (warm *interpreter) fixedEnv(env []string) []string {
	if warm.preloaded {
		return env
	}
	return startupEnv(env)
}

func isPythonScript(p *wire.Program) bool {
	return p.Language == "python" && !p.TTY && len(p.Args) >= 2 && p.Args[1] == p.Script && path.Ext(p.Script) == ".py"
}

// startupEnv returns, sorted, the variables that the loader, the C library or
// Python may read before a program's first line.
func startupEnv(env []string) []string {
	prefixes := []string{
		"PYTHON", "_PYTHON", "__PYVENV", "PYENV", "VIRTUAL_ENV", "CONDA", "SETUPTOOLS_", "COVERAGE_",
		"LD_", "GLIBC_", "MALLOC_", "MIMALLOC_", "LANG", "LC_", "LOCPATH=", "GCONV_PATH=", "TZ", "PATH=", "HOME=",
	}
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return !startsWithAny(entry, prefixes)
	})))
}

// canPrime is false if the program has a Python setting with which a warm start has not been tested against a cold one.
func canPrime(p *wire.Program) bool {
	known := []string{
		"PYTHON_VERSION=", "PYTHON_SHA256=", "PYTHON_PIP_", "PYTHON_SETUPTOOLS_", "PYTHON_GET_PIP_", // informational, in the official images
		"PYTHONUNBUFFERED=", "PYTHONDONTWRITEBYTECODE=", "PYTHONHASHSEED=", "PYTHONIOENCODING=", "PYTHONUTF8=", "PYTHON_CPU_COUNT=",
	}
	return isPythonScript(p) && !slices.ContainsFunc(p.Env, func(entry string) bool {
		return strings.HasPrefix(entry, "PYTHON") && !startsWithAny(entry, known)
	})
}

func startsWithAny(s string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// prime succeeds also if no interpreter could be started: the next run starts its own.
func (s *supervisor) prime(stream *wire.Stream, p *wire.Program) error {
	s.discardPrimed()
	who, err := s.disk.userOf(p)
	if err != nil {
		return err
	}
	s.mu.Lock()
	before := s.changes
	s.mu.Unlock()
	result := wire.Primed{Fault: wire.PreloadNoInterpreter}
	if canPrime(p) {
		var warm *interpreter
		warm, result = s.startInterpreter(p, who)
		s.mu.Lock()
		if s.changes == before && result.Fault == wire.PreloadOK {
			s.primed, warm = warm, nil
		}
		s.mu.Unlock()
		s.discard(warm)
	}
	if len(p.Preload) == 0 {
		return stream.Queue(wire.KindOK, nil)
	}
	return stream.Queue(wire.KindOK, wire.Encode(&result))
}

// startInterpreter returns once the interpreter is waiting. After a fault, the caller must discard it.
func (s *supervisor) startInterpreter(p *wire.Program, who *account) (*interpreter, wire.Primed) {
	warm := &interpreter{command: p.Args[0], workDir: p.WorkDir, preloaded: len(p.Preload) > 0, user: who}
	warm.env = warm.fixedEnv(p.Env)
	var folder string
	err := s.disk.do(func() (err error) {
		if warm.file, err = lookPath(p); err != nil {
			return err
		}
		if folder, err = os.MkdirTemp("/tmp", ".sallyport-"); err != nil {
			return err
		}
		// The names with a hyphen are no module's, so no import finds them.
		if warm.preloaded {
			err = createNew(folder+"/sallyport-preload.py", preloadSource, who)
		}
		return errors.Join(err, createNew(folder+"/sallyport-freeze.py", freezeSource, who),
			createNew(folder+"/sitecustomize.py", sitecustomize, who), createNew(folder+"/main.pyc", nil, who), who.give(unix.AT_FDCWD, folder))
	})
	defer func() { _ = s.disk.do(func() error { return os.RemoveAll(folder) }) }()
	var reports *pipe
	if err == nil {
		reports, err = s.launch(warm, &wire.Program{
			Args:    append([]string{warm.command, folder + "/main.pyc"}, p.Preload...),
			Env:     append(slices.Clone(warm.env), "PYTHONPATH="+folder),
			WorkDir: warm.workDir,
		})
	}
	if err != nil {
		return warm, wire.Primed{Fault: wire.PreloadNoInterpreter}
	}
	defer reports.Close()
	result := warm.awaitReady(reports)
	warm.job.startupCPU = s.gvisor.startupCPU(warm.job.pid)
	return warm, result
}

func createNew(name string, content []byte, who *account) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Close(), who.give(unix.AT_FDCWD, name))
}

// launch starts the interpreter, and returns the pipe on which it reports.
func (s *supervisor) launch(warm *interpreter, p *wire.Program) (reports *pipe, err error) {
	if warm.stdio, err = newStdio(false); err != nil {
		return nil, err
	}
	if warm.request, err = warm.stdio.addPipe(true); err != nil {
		return nil, err
	}
	if reports, err = warm.stdio.addPipe(false); err != nil {
		return nil, err
	}
	if warm.job, err = s.processes.start(p, warm.user, warm.stdio); err == nil {
		err = errors.Join(warm.job.awaitExec(p), reports.SetReadDeadline(time.Now().Add(wire.PrimeTimeout)))
	}
	if err != nil {
		return nil, errors.Join(err, reports.Close())
	}
	return reports, nil
}

// takePrimed hands p to the waiting interpreter and returns that. If it does
// not suit p, or p is nil, it is ended, so that it holds nothing that others need.
func (s *supervisor) takePrimed(p *wire.Program, who *account) *interpreter {
	s.mu.Lock()
	warm := s.primed
	s.primed = nil
	s.changes++
	s.mu.Unlock()
	if warm != nil && p != nil && warm.matches(p) && warm.user.equal(who) && s.processes.handOver(warm, p) {
		return warm
	}
	s.discard(warm)
	return nil
}

func (s *supervisor) discardPrimed() { s.takePrimed(nil, nil) }

func (warm *interpreter) matches(p *wire.Program) bool {
	if len(p.Files) > 0 && warm.readsWorkspace() {
		return false // start-up would have looked among those files
	}
	return isPythonScript(p) && p.Args[0] == warm.command && p.WorkDir == warm.workDir && slices.Equal(warm.fixedEnv(p.Env), warm.env)
}

// handOver sets the program's limits, and only then lets it begin.
func (ps *processes) handOver(warm *interpreter, p *wire.Program) bool {
	message := strings.Join(slices.Concat([]string{warm.file, p.WorkDir, strconv.Itoa(len(p.Args))}, p.Args, p.Env), "\x00")
	ps.mu.Lock()
	defer ps.mu.Unlock()
	// The interpreter holds descriptors up to 6 until the program begins.
	if warm.job.reaped || len(message) > maxHandover || p.OpenFiles < 8 {
		return false
	}
	if warm.preloaded {
		warm.job.startupCPU = processCPU(warm.job.pid) // only now, as a library's threads may have worked meanwhile
	}
	for resource, limit := range limitsOf(p, warm.job.startupCPU) {
		if prlimit(warm.job.pid, resource, &limit, nil) != nil {
			return false
		}
	}
	if warm.request.writeNow([]byte(message)) < len(message) {
		return false
	}
	return warm.request.Close() == nil
}

func (s *supervisor) discard(warm *interpreter) {
	if warm == nil {
		return
	}
	if warm.job != nil {
		s.processes.kill(warm.job)
		<-warm.job.exited
		s.processes.forget(warm.job)
	}
	if warm.request != nil {
		_ = warm.request.Close()
	}
	if warm.stdio != nil {
		warm.stdio.close()
	}
}
