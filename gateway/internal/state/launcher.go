package state

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/oci"
	"github.com/sallyport-dev/sallyport/runner/oci/boot"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

func (f *Folder) launcherOptions() oci.Options {
	l, o := f.Config.Launcher, oci.Options{EngineSockets: docker.Assumed(f.engineOptions()).Sockets, VM: f.vm, BootDir: f.Path(MicroVMDir)}
	if l.Socket != "" || os.Geteuid() != 0 {
		o.Socket = cmp.Or(f.Path(l.Socket), launcher.DefaultSocket)
	} else {
		// This process is root, so a list of host paths would protect nothing from it. Policy alone decides on mounts.
		o.Launcher = launcher.Config{DataDir: f.Path(l.DataDir), Runtimes: l.Runtimes, WritableMounts: []string{"/"}}
	}
	return o
}

// vm reads the folder each time, so that a running gateway takes up what "sallyport init" has prepared.
func (f *Folder) vm() (runner.VM, error) {
	if f.TrialVM != nil {
		return *f.TrialVM, nil
	}
	vm, err := boot.Load(f.Path(MicroVMDir))
	if err == nil && vm.Accelerator != runner.AcceleratorKVM && !f.Config.Isolation.UnsafeEmulation {
		return runner.VM{}, errors.New("it was prepared for emulation, and config.yaml does not set isolation.unsafe_emulation")
	}
	return vm, err
}

func (f *Folder) openOCI() (_ runner.Backend, err error) {
	o := f.launcherOptions()
	if o.Gateway, err = f.identity(); err != nil {
		return nil, err
	}
	if o.Socket == "" {
		if o.Program, err = sallyportProgram(); err != nil {
			return nil, fmt.Errorf("finding the program that runs the launcher: %w", err)
		}
	}
	return oci.Open(o)
}

// sallyportProgram is this program, even if its file has been replaced, unless another program embeds the gateway.
func sallyportProgram() (string, error) {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasSuffix(info.Path, "/cmd/sallyport") {
		return "/proc/self/exe", nil
	}
	return exec.LookPath("sallyport")
}
