package runner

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
	Accelerator   string `json:"accelerator"`
}

// Pinned reports whether both files are named by their digests.
func (v VM) Pinned() bool {
	return sha256Digest.MatchString(v.Kernel) && sha256Digest.MatchString(v.Initrd)
}

// What a virtual machine needs beyond its program's memory. docs/performance.md has the measurements.
const (
	// vmKernelBytes is for the kernel and the init, and vmCPUBytes for each processor's share of the kernel's tables.
	vmKernelBytes = 96 << 20
	vmCPUBytes    = 2 << 20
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
	limit := c.Limits.MemoryBytes
	return limit + limit/vmKernelShare + DefaultOverhead(IsolationContainer).MemoryBytes + vmKernelBytes + c.CPUs()*vmCPUBytes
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
