package policies_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/runner"
)

func TestWhatABackEndCannotEnforceIsInTheSpecAndDenied(t *testing.T) {
	in := plainRun()
	in.Host.Unenforced = []string{"network", "pids"}
	verdict, err := load(t).Evaluate(t.Context(), in)
	if err != nil || len(verdict.Violations) != 1 || verdict.Violations[0].Rule != "isolation.enforced" {
		t.Errorf("got %+v, %v", verdict, err)
	}
	if c := in.Spec.Container; c.Network != "policy" || !slices.Equal(c.Unenforced, in.Host.Unenforced) {
		t.Errorf("got %+v", c)
	}
}

func TestTheSpecHasTheBackEndsOverheadForItsTier(t *testing.T) {
	revision, own := load(t), runner.Overhead{MemoryBytes: 7 * mib, PIDs: 3}
	for tier, want := range map[string]runner.Overhead{"gvisor": own, "container": runner.DefaultOverhead("container")} {
		in := plainRun()
		in.Host.Overheads, in.Request.Container.Isolation = map[string]runner.Overhead{"gvisor": own}, &tier
		if !decide(t, revision, in).Allow || in.Spec.Container.Overhead != want {
			t.Errorf("%s: got %+v, want %+v", tier, in.Spec.Container.Overhead, want)
		}

		// The log does not store Overheads, so a replay takes the figure from the recorded spec.
		var replayed policies.Input
		if err := json.Unmarshal(policytest.JSON(t, in), &replayed); err != nil || replayed.Host.Overheads != nil {
			t.Fatalf("the stored input has %v, %v", replayed.Host.Overheads, err)
		}
		if decide(t, revision, &replayed); replayed.Spec.Container.Overhead != want {
			t.Errorf("%s: the replay has %+v, want %+v", tier, replayed.Spec.Container.Overhead, want)
		}
		replayed.Request.Container.Isolation = new("microvm")
		if decide(t, revision, &replayed); replayed.Spec.Container.Overhead != runner.DefaultOverhead("microvm") {
			t.Errorf("%s: a replay in another tier has %+v", tier, replayed.Spec.Container.Overhead)
		}
	}
}

func TestTheSpecHasTheVirtualMachineAlsoInAReplay(t *testing.T) {
	revision := load(t)
	for accelerator, unenforced := range map[string][]string{runner.AcceleratorKVM: nil, runner.AcceleratorEmulation: {runner.UnenforcedVirtualization}} {
		vm := runner.VM{Kernel: "sha256:1", Initrd: "sha256:2", KernelRelease: "6.1", Accelerator: accelerator}
		in := plainRun()
		in.Host.VM, in.Host.Tiers = &vm, []string{"container", "microvm"}
		if !decide(t, revision, in).Allow || in.Spec.Container.VM != nil || in.Spec.Container.HeldByVM != nil {
			t.Errorf("%s: a plain container has %+v", accelerator, in.Spec.Container)
		}
		in.Request.Container.Isolation = new("microvm")
		var replayed policies.Input
		for _, input := range []*policies.Input{in, &replayed} {
			allowed, c := decide(t, revision, input).Allow, input.Spec.Container
			if allowed != (unenforced == nil) || !slices.Equal(c.Unenforced, unenforced) || c.VM == nil || *c.VM != vm ||
				c.Limits.MemoryBytes+c.Overhead.MemoryBytes <= c.VMMemoryBytes() || !slices.Contains(c.HeldByVM, "pids") {
				t.Errorf("%s: allowed is %v, with %+v", accelerator, allowed, c)
			}
			if err := json.Unmarshal(policytest.JSON(t, in), &replayed); err != nil {
				t.Fatal(err)
			}
		}
	}
}
