package oci

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
	"github.com/sallyport-dev/sallyport/runner/oci/boot"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

func (o Options) vm() (runner.VM, error) {
	if o.VM == nil {
		return runner.VM{}, boot.ErrNotPrepared
	}
	return o.VM()
}

// addVM keeps the microvm tier among a launcher's only if there is something to boot.
func (o Options) addVM(facts *runner.Facts) {
	if vm, err := o.vm(); err == nil && slices.Contains(facts.Tiers, runner.IsolationMicroVM) {
		facts.VM = &vm
		return
	}
	without := func(tiers []string) []string {
		return slices.DeleteFunc(slices.Clone(tiers), func(tier string) bool { return tier == runner.IsolationMicroVM })
	}
	facts.Tiers, facts.KeptDisks = without(facts.Tiers), without(facts.KeptDisks)
	delete(facts.Overheads, runner.IsolationMicroVM)
}

// diagnoseVM says nothing on a machine where nobody has asked for the tier.
func (o Options) diagnoseVM(facts protocol.Facts, required bool) []runner.Diagnosis {
	const check = "engine.microvm"
	vm, err := o.vm()
	if err == nil {
		err = boot.Verify(o.BootDir, vm)
	}
	switch unprepared := errors.Is(err, boot.ErrNotPrepared); {
	case unprepared && !required:
		return nil
	case facts.NoVMs != "":
		return []runner.Diagnosis{{Check: check, Detail: "the launcher has no runtime for the microvm tier: " + facts.NoVMs, Warning: !required,
			Fix: "install QEMU 7.2 or later, crun and e2fsprogs on an x86-64 machine, and restart the launcher"}}
	case err != nil:
		return []runner.Diagnosis{{Check: check, Detail: "the microvm tier is not available: " + err.Error(),
			Fix: `run "sallyport init --kernel PATH" with a distribution's kernel, such as /boot/vmlinuz-VERSION`}}
	case vm.Accelerator != runner.AcceleratorKVM:
		return []runner.Diagnosis{{Check: check, Warning: true,
			Detail: "the microvm tier is emulated, which is no security boundary: it is only as strong as the container around QEMU",
			Fix:    `use a machine on which /dev/kvm works, remove isolation.unsafe_emulation from config.yaml, and run "sallyport init" again`}}
	}
	return []runner.Diagnosis{{Check: check, Detail: fmt.Sprintf("virtual machines run on KVM, with Linux %s (%s)", vm.KernelRelease, vm.Kernel)}}
}

// sendWithBoot follows a request with the files of a virtual machine, whose digests the launcher checks.
func (b *Backend) sendWithBoot(request protocol.Request, vm *runner.VM) (*connection, error) {
	if vm == nil {
		return b.send(request)
	}
	files, err := boot.Open(b.o.BootDir, *vm)
	if err != nil {
		return nil, runner.Unenforced("%v", err)
	}
	defer files.Close()
	request.Boot = &protocol.Boot{VM: *vm, KernelBytes: files.Kernel.Size(), InitrdBytes: files.Initrd.Size()}
	conn, err := b.send(request)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(bodyWriter{conn}, io.MultiReader(files.Kernel, files.Initrd)); err != nil && !errors.Is(err, errNotRead) {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// virtualMachine is a [guest.CPUCounter], since its kernel counts the time in which the host does not let it run.
type virtualMachine struct{ countedContainer }

// Usage leaves the memory to the guest. The cgroup's figures are those of the whole machine.
func (m virtualMachine) Usage() (guest.Usage, error) {
	usage, err := m.container.Usage()
	usage.Opaque = true
	return usage, err
}

// DeathReason is a fixed text, whatever the console says.
func (m virtualMachine) DeathReason() string {
	if m.console.panicked() {
		return "the kernel of its virtual machine panicked"
	}
	return "its virtual machine stopped"
}

// console watches what a machine's kernel prints.
type console struct {
	io.ReadCloser
	// tail is the end of the last read, which may be the start of the message.
	tail  []byte
	found atomic.Bool
	ended chan struct{}
}

func (c *console) Read(p []byte) (int, error) {
	const message = "Kernel panic - not syncing"
	n, err := c.ReadCloser.Read(p)
	if c.tail = append(c.tail, p[:n]...); bytes.Contains(c.tail, []byte(message)) {
		c.found.Store(true)
	}
	c.tail = c.tail[:copy(c.tail, c.tail[max(len(c.tail)-len(message), 0):])]
	if err != nil {
		close(c.ended)
	}
	return n, err
}

func (c *console) panicked() bool {
	select {
	case <-c.ended:
	case <-time.After(time.Second):
	}
	return c.found.Load()
}
