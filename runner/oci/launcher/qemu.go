//go:build linux

package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
)

const (
	qemuProgram = "qemu-system-x86_64"
	// maxVMCPUs keeps within what a machine without x2APIC can address.
	maxVMCPUs = 254
	// ioThreads bounds those that wait for the disks.
	ioThreads = 4
)

// The descriptors that QEMU inherits, beside the guest's stream as its standard input and output.
const (
	fdConsole = iota + 3
	fdControl
	fdKernel
	fdInitrd
	fdImage
	fdDisk
)

var (
	qemuVersion = regexp.MustCompile(`^QEMU emulator version ((\d+)\.(\d+)\S*)`)
	libraryPath = regexp.MustCompile(`(?m)(/\S+) \(0x[0-9a-f]+\)$`)
)

// qemu is the program that runs virtual machines.
type qemu struct {
	path, version string
	// folders returns those of the host that it needs, which are first looked for when a machine starts.
	folders func() (qemuFolders, error)
	// clockKHz is the rate of the time stamp counter, which an emulated kernel cannot measure well.
	clockKHz func() int64
}

type qemuFolders struct{ libraries, firmware []string }

// findQEMU returns the reason that the machine can run no virtual machine, if it cannot.
func (l *launcher) findQEMU() (_ *qemu, err error) {
	switch _, contained := l.runtimes[runner.IsolationContainer]; {
	case runtime.GOARCH != "amd64":
		return nil, errors.New("QEMU has its microvm machine only on x86-64")
	case !contained:
		return nil, errors.New("QEMU runs in a container, and neither crun nor runc is installed")
	case l.format.Program == "":
		return nil, errors.New("mke2fs is not installed")
	}
	q := &qemu{clockKHz: sync.OnceValue(measureClock)}
	if q.path, err = findProgram(cmp.Or(l.config.Runtimes[runner.IsolationMicroVM], qemuProgram)); err == nil {
		q.path, err = filepath.EvalSymlinks(q.path)
	}
	if err != nil {
		return nil, err
	}
	output, err := l.children.output([]string{q.path, "--version"}, nil)
	if err != nil {
		return nil, err
	}
	found := qemuVersion.FindStringSubmatch(output)
	if found == nil {
		return nil, fmt.Errorf("%s does not say that it is QEMU", q.path)
	}
	major, _ := strconv.Atoi(found[2])
	minor, _ := strconv.Atoi(found[3])
	if q.version = found[1]; slices.Compare([]int{major, minor}, []int{7, 2}) < 0 {
		return nil, fmt.Errorf("QEMU %s is older than 7.2", q.version)
	}
	q.folders = sync.OnceValues(func() (qemuFolders, error) { return q.findFolders(l.children) })
	return q, nil
}

func (q *qemu) findFolders(children *children) (found qemuFolders, err error) {
	firmware, err := children.output([]string{q.path, "-L", "help"}, nil)
	if err != nil {
		return found, err
	}
	// With this variable the dynamic loader lists the libraries, as it does for ldd. A static program prints its version.
	libraries, err := children.output([]string{q.path, "--version"}, []string{"LD_TRACE_LOADED_OBJECTS=1"})
	for _, match := range libraryPath.FindAllStringSubmatch(libraries, -1) {
		target, _ := filepath.EvalSymlinks(match[1]) // the loader has just opened it
		found.libraries = append(found.libraries, filepath.Dir(match[1]), filepath.Dir(target))
	}
	for line := range strings.Lines(firmware) {
		if dir := filepath.Clean(strings.TrimSpace(line)); filepath.IsAbs(dir) {
			if _, err := os.Stat(dir); err == nil {
				found.firmware = append(found.firmware, dir)
			}
		}
	}
	found.libraries = slices.Compact(slices.Sorted(slices.Values(found.libraries)))
	return found, err
}

// vmCPUs is how many processors a container's machine has.
func vmCPUs(c runner.Container) int64 {
	if c.VM.Accelerator != runner.AcceleratorKVM {
		// In QEMU 7.2, one emulated processor can go on running code that another has rewritten, and the kernel rewrites its own.
		return 1
	}
	return min(c.CPUs(), int64(runtime.NumCPU()), maxVMCPUs)
}

// args describes a machine whose only devices are its disks, two virtio-serial ports, a console, a clock and interrupt controllers.
// Nothing in them is text from the gateway.
func (q *qemu) args(c runner.Container, hasDisk, kept bool) []string {
	// A panic restarts the machine at once, which ends QEMU. The console shows nothing less grave.
	options := "console=ttyS0 loglevel=1 panic=-1 oops=panic reboot=t edd=off pci=off i8042.noaux i8042.nokbd cryptomgr.notests cgroup_no_v1=all swiotlb=noforce"
	processor := []string{"-accel", "kvm", "-cpu", "host,-vmx,-svm"}
	if c.VM.Accelerator != runner.AcceleratorKVM {
		// This is x86-64-v2, the least that current distributions run on. Nothing speculates, so there is nothing to mitigate.
		processor = []string{"-accel", fmt.Sprintf("tcg,tb-size=%d", runner.VMTranslationBytes>>20), "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand"}
		options += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable mitigations=off", q.clockKHz())
	}
	inherited := func(fd int) []string { return []string{"-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", fd)} }
	port := func(number int, backend string) []string {
		return []string{"-chardev", fmt.Sprintf("%s,id=port%d", backend, number), "-device", fmt.Sprintf("virtserialport,chardev=port%d,nr=%[1]d", number)}
	}
	// The format is never guessed, or a guest could write a header that names other files.
	drive := func(fd int, serial, options string) []string {
		return append(inherited(fd), "-blockdev", fmt.Sprintf("driver=file,node-name=%s,filename=/dev/fdset/%d,locking=off,%s", serial, fd, options),
			"-device", fmt.Sprintf("virtio-blk-device,drive=%s,serial=%[1]s,werror=report", serial))
	}
	args := slices.Concat(
		[]string{q.path, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
			"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
			// Pages that are shared among machines would let one learn what another holds.
			"-machine", "microvm,pit=off,pic=off,rtc=on,pcie=off,usb=off,mem-merge=off,dump-guest-core=off",
			"-m", fmt.Sprintf("%dM", c.VMMemoryBytes()>>20), "-smp", fmt.Sprint(vmCPUs(c)),
			"-object", fmt.Sprintf("main-loop,id=loop,thread-pool-max=%d", ioThreads),
			"-kernel", fmt.Sprint("/proc/self/fd/", fdKernel), "-initrd", fmt.Sprint("/proc/self/fd/", fdInitrd), "-append", options + " -- " + vminit.Flag,
			"-device", "virtio-serial-device,max_ports=3"},
		processor,
		inherited(fdConsole), []string{"-chardev", fmt.Sprintf("file,id=console,path=/dev/fdset/%d,append=on", fdConsole), "-serial", "chardev:console"},
		port(vminit.StreamPort, "stdio,signal=off"), port(vminit.ControlPort, fmt.Sprint("socket,fd=", fdControl)),
		drive(fdImage, vminit.ImageSerial, "read-only=on"),
	)
	if hasDisk {
		args = append(args, drive(fdDisk, vminit.DiskSerial, fmt.Sprint("discard=unmap,cache.no-flush=", map[bool]string{true: "off", false: "on"}[kept]))...)
	}
	return args
}
