package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/runner/oci/boot"
)

// prepareVM makes the files that the microvm tier boots, with this release's guest, from the kernel that is named
// or else the one that the folder has. It returns nil if there is neither. Nothing uses them before [Admin.tryVM].
func (a *Admin) prepareVM(ctx context.Context, kernel string) (*runner.VM, error) {
	dir := a.Path(state.MicroVMDir)
	vm, err := boot.Load(dir)
	switch {
	case kernel == "" && (a.Config.Backend != config.BackendOCI || errors.Is(err, boot.ErrNotPrepared)):
		return nil, nil
	case a.Config.Backend != config.BackendOCI:
		return nil, errors.New(`--kernel is for the oci back end; add "--backend oci", or let Kata bring its own kernel`)
	case kernel == "" && err != nil:
		return nil, fmt.Errorf("%w; name a kernel with --kernel", err)
	}
	guest, err := image.FindGuest(ctx)
	if err != nil {
		return nil, err
	}
	if kernel != "" {
		vm, err = boot.Prepare(dir, kernel, guest)
	} else if vm, err = boot.WithGuest(dir, vm, guest); err != nil {
		err = fmt.Errorf("%w; name a kernel with --kernel", err)
	}
	return &vm, err
}

// tryVM puts a prepared machine in use: on KVM if that passes the trial runs, or else emulated if the configuration allows that.
// The choice is made only here, so a KVM that fails later makes starts fail, and never weakens them.
func (a *Admin) tryVM(ctx context.Context, vm runner.VM) error {
	defer func() { a.TrialVM = nil }()
	try := func(accelerator string) error {
		candidate := vm
		candidate.Accelerator, candidate.KernelMemoryBytes, a.TrialVM = accelerator, runner.MaxKernelMemoryBytes, &candidate
		err := a.checkTier(ctx, runner.IsolationMicroVM)
		if err == nil {
			candidate.KernelMemoryBytes, err = a.measureKernel(ctx)
		}
		if err == nil {
			err = a.runTrials(ctx, runner.IsolationMicroVM)
		}
		// A folder that allows no trial keeps the accelerator that it has, and still gets the new guest.
		if errors.Is(err, errUntried) && vm.Accelerator != "" {
			return errors.Join(err, boot.Save(a.Path(state.MicroVMDir), vm))
		} else if err != nil {
			return err
		}
		return boot.Save(a.Path(state.MicroVMDir), candidate)
	}
	a.Logger.Info("trying a virtual machine on KVM", "kernel", vm.KernelRelease)
	err := try(runner.AcceleratorKVM)
	failed, ok := errors.AsType[trialFailure](err)
	switch {
	case !ok || ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case !a.Config.Isolation.UnsafeEmulation:
		return fmt.Errorf("KVM failed its trial run: %w\nUse a machine on which /dev/kvm works. For tests only, QEMU can emulate, which is no security boundary: "+
			`set "isolation: {unsafe_emulation: true}" in %s, and "accept_unenforced: [%s]" in %s/data.yaml`,
			failed.cause, a.Path(state.ConfigFile), runner.UnenforcedVirtualization, a.Path(state.PoliciesDir))
	}
	a.Logger.Warn("KVM failed its trial run, so virtual machines are emulated, which is no security boundary", "why", failed.cause)
	return try(runner.AcceleratorEmulation)
}

// measureKernel returns [runner.VM.KernelMemoryBytes]. On a base that cannot print a file, that stays at its largest.
func (a *Admin) measureKernel(ctx context.Context) (int64, error) {
	var measured int64 = runner.MaxKernelMemoryBytes
	err := a.tryPrograms(ctx, runner.IsolationMicroVM, trial{client.Request{Command: []string{"cat", "/proc/meminfo"}}, func(result sandboxes.Result) bool {
		var kibibytes int64
		_, figure, _ := strings.Cut(string(result.Stdout), "MemAvailable:")
		_, err := fmt.Sscan(figure, &kibibytes)
		measured = result.Spec.Container.MeasuredKernelMemory(kibibytes << 10)
		return err == nil
	}})
	return measured, err
}
