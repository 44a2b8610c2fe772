package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// ErrOldGuest means that a guest was built before guests could do what was asked of it.
var ErrOldGuest = errors.New(`the sandbox's guest is too old for this; run "sallyport init", or for a cluster "sallyport image build --push"`)

// Kernel is what a guest sees of the kernel that it runs on.
type Kernel struct {
	GVisor bool
	// BootID is from [BootID]. It is a guest's text, so it may be compared and never shown.
	BootID string
}

// BootID returns the random id that this process's kernel chose when it started, or "" if it has none.
// Containers have their host's, and a virtual machine has its own.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// ConfirmTier returns [ErrUnenforced] if a sandbox is not in the tier that was asked for, as when a runtime's name stands
// for another program. It must come before the first program, while the guest is still the one that was signed.
//
// Any sandbox meets the container tier, which costs no call. A plain container in place of a
// virtual machine is noticed only if it runs on the gateway's own kernel.
func ConfirmTier(ctx context.Context, sandbox Sandbox, tier string) error {
	if tier == IsolationContainer {
		return nil
	}
	kernel, err := sandbox.Kernel(ctx)
	if err != nil {
		return fmt.Errorf("confirming the %s tier: %w", tier, err)
	}
	var found string
	switch {
	case tier == IsolationGVisor && kernel.GVisor:
		return nil
	case tier == IsolationGVisor:
		found = "a kernel that is not gVisor"
	case kernel.GVisor:
		found = "gVisor"
	case kernel.BootID == "":
		found = "a kernel that has no boot id"
	case kernel.BootID == BootID():
		found = "the host's kernel"
	default:
		return nil
	}
	return Unenforced("the %s tier's runtime started the container on %s; check which runtime config.yaml names for that tier, and which program the name stands for", tier, found)
}
