package vminit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// devicePause is the wait between two looks for a device. The launcher limits the time of the whole start.
	devicePause = 2 * time.Millisecond
	cgroupDir   = "/sys/fs/cgroup"
)

func mount(source, target, kind string, flags uintptr, options string) error {
	err := os.MkdirAll(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s at %s: %w", kind, target, err)
	}
	return nil
}

// startKernel mounts the kernel's own file systems and loads the drivers. No module can be loaded after it.
func startKernel() error {
	if err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), mount("proc", "/proc", "proc", 0, ""), mount("sys", "/sys", "sysfs", 0, "")); err != nil {
		return err
	}
	modules, _ := filepath.Glob(ModulesDir + "/*") // the pattern is well formed
	for _, name := range modules {
		content, err := os.ReadFile(name)
		if err == nil {
			err = unix.InitModule(content, "")
		}
		if err != nil {
			return fmt.Errorf("loading the module %s: %w", filepath.Base(name), err)
		}
	}
	if len(modules) == 0 {
		return nil // the kernel may have no support for them
	}
	return errors.Join(os.RemoveAll(ModulesDir), setSysctls(map[string]string{"kernel.modules_disabled": "1"}))
}

func setSysctls(values map[string]string) (err error) {
	for name, value := range values {
		err = errors.Join(err, os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0))
	}
	return err
}

// tuneKernel makes a small machine behave as a container on a large one does: only the cgroup limits it.
func tuneKernel() error {
	const many = 1 << 20
	unlimited := &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	return errors.Join(
		setSysctls(map[string]string{
			"vm.overcommit_memory": "1", "kernel.threads-max": fmt.Sprint(many), "fs.file-max": fmt.Sprint(many), "kernel.dmesg_restrict": "1",
			// The kernel would otherwise set up to a twentieth of the memory aside, for huge pages.
			"vm.min_free_kbytes": "4096",
			// What a running program writes soon reaches the host, and little is left to write at its end.
			"vm.dirty_expire_centisecs": "100", "vm.dirty_writeback_centisecs": "100",
			"vm.dirty_background_bytes": fmt.Sprint(16 << 20), "vm.dirty_bytes": fmt.Sprint(64 << 20),
		}),
		unix.Setrlimit(unix.RLIMIT_NPROC, unlimited),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: many, Max: many}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
	)
}

func setClock(now time.Time) error {
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))))
}

// addRandomness does not leave the machine's keys to an emulated processor, or to the timing of its start.
func addRandomness(seed []byte) error {
	device, err := os.Open("/dev/urandom")
	if err != nil {
		return err
	}
	defer device.Close()
	info := append(binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed))), uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return os.NewSyscallError("RNDADDENTROPY", errno)
	}
	return os.NewSyscallError("RNDRESEEDCRNG", unix.IoctlSetInt(int(device.Fd()), unix.RNDRESEEDCRNG, 0))
}

func startLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	request, _ := unix.NewIfreq("lo") // the name is short enough
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("starting the loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// awaitDevice opens the first device that a pattern in sysfs leads to, once the kernel has one ready. A device's
// node appears a little before it can be opened. device returns the node's name, or "" for a match that is not wanted.
func awaitDevice(pattern string, flags int, device func(match string) string) (fd int, name string) {
	for ; ; time.Sleep(devicePause) {
		found, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, match := range found {
			if node := device(match); node != "" {
				if fd, err := unix.Open("/dev/"+node, flags|unix.O_CLOEXEC, 0); err == nil {
					return fd, "/dev/" + node
				}
			}
		}
	}
}

// openPort waits until the host's side is connected. Before that, a read would find the end of the stream.
func openPort(number int) *os.File {
	fd, name := awaitDevice(fmt.Sprintf("/sys/class/virtio-ports/vport*p%d", number), unix.O_RDWR, filepath.Base)
	for ; ; time.Sleep(devicePause) {
		state := []unix.PollFd{{Fd: int32(fd)}}
		if n, err := unix.Poll(state, 0); err == nil && n == 0 {
			return os.NewFile(uintptr(fd), name)
		}
	}
}

func mountDisk(serial, target string, flags uintptr, options string) error {
	fd, name := awaitDevice("/sys/block/vd*", unix.O_RDONLY, func(dir string) string {
		if content, _ := os.ReadFile(dir + "/serial"); string(content) != serial { // it is read again until it is there
			return ""
		}
		return filepath.Base(dir)
	})
	defer unix.Close(fd)
	return mount(name, target, "ext4", flags|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, options)
}
