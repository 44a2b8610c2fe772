package runner

import "errors"

// How the processor of a [VM] is provided.
const (
	AcceleratorKVM = "kvm"
	// AcceleratorEmulation is no security boundary: only the container around the emulator holds its guest.
	AcceleratorEmulation = "emulation"
)

// UnenforcedVirtualization is in [Container.Unenforced] if its virtual machine is emulated.
const UnenforcedVirtualization = "hardware_virtualization"

// VM describes a virtual machine that the back end boots itself, for the microvm tier.
type VM struct {
	// Kernel and Initrd are the digests of the files that it boots from. The second holds the guest.
	Kernel string `json:"kernel"`
	Initrd string `json:"initrd"`
	// KernelRelease is what the kernel's file says of itself.
	KernelRelease string `json:"kernel_release"`
	// KernelMemoryBytes is what the kernel and the init take of a small machine's memory. It differs much among kernels.
	KernelMemoryBytes int64  `json:"kernel_memory_bytes"`
	Accelerator       string `json:"accelerator"`
}

// Check refuses a description from which no machine may start.
func (v VM) Check() error {
	switch {
	case !isDigest(v.Kernel) || !isDigest(v.Initrd):
		return errors.New("the virtual machine's files are not named by their digests")
	case v.Accelerator != AcceleratorKVM && v.Accelerator != AcceleratorEmulation:
		return errors.New("the virtual machine has no accelerator")
	case v.KernelMemoryBytes <= 0 || v.KernelMemoryBytes > MaxKernelMemoryBytes:
		return errors.New("the memory of the virtual machine's kernel is out of range")
	}
	return nil
}

// What a virtual machine needs beyond its program's memory. docs/performance.md has the measurements.
const (
	// MaxKernelMemoryBytes is what a kernel gets until it has been measured.
	MaxKernelMemoryBytes = 256 << 20
	// vmCPUBytes is each processor's share of the kernel's tables.
	vmCPUBytes = 2 << 20
	// The kernel keeps 64 bytes for each page, and hash tables that grow with the memory. The host's page tables add 8 bytes.
	vmKernelShare = 32
	vmHostShare   = 256
	// vmmBytes is for QEMU. When it emulates, it also keeps [VMTranslationBytes] of code, and tables about that.
	vmmBytes           = 64 << 20
	VMTranslationBytes = 32 << 20
	// vmmThreads are QEMU's own, beside one for each processor.
	vmmThreads = 12
)

// VMMemoryBytes is the memory that the container's virtual machine has.
func (c Container) VMMemoryBytes() int64 {
	programs, _ := c.ProgramsCgroup()
	return programs + c.Limits.MemoryBytes/vmKernelShare + c.VM.KernelMemoryBytes + c.CPUs()*vmCPUBytes
}

// MeasuredKernelMemory returns [VM.KernelMemoryBytes], from the memory that was available in the container's idle machine.
// The margin covers the tables that grow in steps.
func (c Container) MeasuredKernelMemory(availableBytes int64) int64 {
	const margin, step = 16 << 20, 8 << 20
	programs, _ := c.ProgramsCgroup()
	used := c.VM.KernelMemoryBytes - (availableBytes - programs)
	return min(max((used+margin+step-1)/step*step, step), MaxKernelMemoryBytes)
}

// ProgramsCgroup returns the limits of the cgroup that holds the container's programs. In a [VM], that is one of the machine's own.
func (c Container) ProgramsCgroup() (memoryBytes, pids int64) {
	overhead := c.Overhead
	if c.VM != nil {
		overhead = DefaultOverhead(IsolationContainer)
	}
	return c.Limits.MemoryBytes + overhead.MemoryBytes, c.Limits.PIDs + overhead.PIDs
}

// InVM returns the container as it is when it runs in a virtual machine, whose overhead depends on its limits.
func (c Container) InVM(vm VM) Container {
	c.VM, c.HeldByVM = &vm, []string{"capabilities", "no_new_privileges", "pids", "read_only", "seccomp", "tmpfs", "user"}
	c.Overhead = Overhead{
		MemoryBytes: c.VMMemoryBytes() - c.Limits.MemoryBytes + c.Limits.MemoryBytes/vmHostShare + vmmBytes,
		PIDs:        vmmThreads + c.CPUs(),
	}
	if vm.Accelerator != AcceleratorKVM {
		c.Overhead.MemoryBytes += VMTranslationBytes * 3 / 2
	}
	return c
}
