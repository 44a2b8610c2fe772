package gatewaytest

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/boot"
)

// AcceptEmulation is the line of policy data without which no emulated machine starts.
const AcceptEmulation = "accept_unenforced: [" + runner.UnenforcedVirtualization + "]\n"

// Kernel returns the path of the kernel that tests boot.
func Kernel(t testing.TB) string {
	t.Helper()
	if os.Getenv("KERNEL") == "" {
		t.Fatal(`KERNEL is not set; run the tests with "make test-microvm"`)
	}
	return os.Getenv("KERNEL")
}

// NewVMState is [NewState] for a folder whose default tier is microvm. It is emulated, so that tests run the same with or without KVM.
func NewVMState(t testing.TB, o Options) string {
	t.Helper()
	files := map[string]string{}
	maps.Copy(files, o.Files)
	files["policies/data.yaml"] = AcceptEmulation + files["policies/data.yaml"]
	o.Files, o.Config = files, OCI("crun")+"isolation: {default: microvm, unsafe_emulation: true}\n"+o.Config
	dir := NewState(t, o)
	guestPath, err := guest()
	Must(t, err)
	vm, err := boot.Prepare(filepath.Join(dir, state.MicroVMDir), Kernel(t), guestPath)
	Must(t, err)
	vm.Accelerator, vm.KernelMemoryBytes = runner.AcceleratorEmulation, 104<<20 // as init measures Debian's cloud kernel
	Must(t, boot.Save(filepath.Join(dir, state.MicroVMDir), vm))
	return dir
}
