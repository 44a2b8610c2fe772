//go:build linux

package launcher

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	runtimeTimeout     = time.Minute
	maxRuntimeLogBytes = 2048
)

// ociRuntime is crun, runc or runsc.
type ociRuntime struct{ path, name, version string }

// findRuntimes asks each program what it is, so that no name can pass a plain container off as gVisor.
func findRuntimes(named map[string]string) (map[string]ociRuntime, error) {
	kinds := map[string][]string{runner.IsolationContainer: {"crun", "runc"}, runner.IsolationGVisor: {"runsc"}}
	for tier := range named {
		if kinds[tier] == nil && tier != runner.IsolationMicroVM {
			return nil, fmt.Errorf("the launcher has no tier %q; it has container, gvisor and microvm", tier)
		}
	}
	found := map[string]ociRuntime{}
	for tier, names := range kinds {
		for _, name := range names {
			program := cmp.Or(named[tier], name)
			r, err := identifyRuntime(program)
			if err == nil && !slices.Contains(names, r.name) {
				err = fmt.Errorf("it says that it is %q, and not %s", r.name, strings.Join(names, " or "))
			}
			if err == nil {
				found[tier] = r
				break
			} else if named[tier] != "" {
				return nil, fmt.Errorf("the %s tier's runtime, %s: %w", tier, program, err)
			}
		}
	}
	if r, ok := found[runner.IsolationContainer]; ok {
		r.sealProgram()
	}
	return found, nil
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func identifyRuntime(program string) (r ociRuntime, err error) {
	if r.path, err = findProgram(program); err != nil {
		return r, err
	}
	output, err := exec.Command(r.path, "--version").Output()
	line, _, _ := strings.Cut(string(output), "\n")
	r.name, r.version, _ = strings.Cut(line, " version ")
	return r, err
}

// sealProgram mounts the runtime read-only over itself. crun and runc do as much at each start, and then execute themselves
// again, so that no container can write to their file. They skip that if it is done already, so a failure here costs only time.
func (r ociRuntime) sealProgram() {
	path, _ := filepath.EvalSymlinks(r.path)
	if program, err := openWithoutLinks(path); err == nil {
		defer program.Close()
		_ = attach(program, path, unix.MOUNT_ATTR_RDONLY, nil)
	}
}

// stateDir is the runtime's own. crun's is shared by all containers, because it caches compiled seccomp filters there.
func (r ociRuntime) stateDir(bundle string) string {
	if r.name == "crun" {
		return filepath.Join(workDir, r.name)
	}
	return filepath.Join(bundle, "state")
}

// run returns once the bundle's container has started, with files as its streams and any further descriptors. No process of crun or runc stays behind.
func (r ociRuntime) run(children *children, bundle string, c runner.Container, files []*os.File) error {
	name, log := filepath.Base(bundle), filepath.Join(bundle, "log")
	args := []string{r.path, "--root", r.stateDir(bundle), "--log", log}
	if r.name == "runsc" {
		args = append(args, "--network=none", "--cpu-num-from-quota")
		if c.Limits.DiskBytes > 0 {
			args = append(args, "--overlay2=none") // its own would keep the writes from the disk
		}
	}
	args = append(args, "run", "--detach", "--bundle", bundle)
	if further := len(files) - 3; further > 0 {
		args = append(args, "--preserve-fds", strconv.Itoa(further))
	}
	args = append(args, name)
	defer os.RemoveAll(filepath.Join(r.stateDir(bundle), name))
	process, err := children.start(args, &syscall.ProcAttr{Dir: "/", Env: os.Environ(), Files: descriptors(files)})
	if err != nil {
		return err
	}
	defer time.AfterFunc(runtimeTimeout, func() { children.kill(process) }).Stop()
	if status := <-process.exited; status != 0 {
		return fmt.Errorf("%s failed: %s", r.name, cmp.Or(readStart(log), fmt.Sprintf("it ended with the status %#x", uint32(status))))
	}
	return nil
}

func readStart(path string) string {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return ""
	} else if err != nil {
		return err.Error()
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxRuntimeLogBytes))
	return string(bytes.TrimSpace(text))
}
