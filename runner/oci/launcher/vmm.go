//go:build linux

package launcher

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

const kvmDevice = "/dev/kvm"

// vmmCalls are the system calls that QEMU may make. It makes no socket, and changes nothing in the file system but the
// bytes of its disk. Once it has started, a second filter of its own refuses new processes and execve too.
const vmmCalls = `access arch_prctl brk capget capset chdir clock_getres clock_gettime clock_nanosleep close close_range dup dup2 dup3
	epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 execve exit exit_group faccessat faccessat2 fcntl fdatasync fstat fstatfs fsync futex
	get_mempolicy getcwd getdents64 getegid geteuid getgid getpeername getpid getppid getrandom getresgid getresuid getrlimit getrusage getsockname
	getsockopt gettid gettimeofday getuid ioctl lseek madvise membarrier memfd_create mmap mprotect mremap munmap nanosleep newfstatat openat
	pipe2 poll ppoll prctl pread64 preadv preadv2 prlimit64 pselect6 pwrite64 pwritev pwritev2 read readlink readlinkat readv recvfrom recvmsg
	restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigtimedwait sched_getaffinity sched_yield seccomp
	sendmsg sendto set_robust_list set_tid_address setsockopt shutdown sigaltstack signalfd4 statfs statx sysinfo tgkill
	timerfd_create timerfd_settime uname write writev`

func vmmFilter() *specs.LinuxSeccomp {
	only := func(call string, arg specs.LinuxSeccompArg) specs.LinuxSyscall {
		return specs.LinuxSyscall{Names: []string{call}, Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{arg}}
	}
	// Programs take this error to mean that the kernel lacks a call, and do without it.
	return &specs.LinuxSeccomp{DefaultAction: specs.ActErrno, DefaultErrnoRet: new(uint(unix.ENOSYS)), Syscalls: []specs.LinuxSyscall{
		{Names: strings.Fields(vmmCalls), Action: specs.ActAllow},
		only("clone", specs.LinuxSeccompArg{Index: 0, Op: specs.OpMaskedEqual, Value: unix.CLONE_THREAD, ValueTwo: unix.CLONE_THREAD}),
		// Any other mode could take room past the end of the disk's file, which RLIMIT_FSIZE does not stop.
		only("fallocate", specs.LinuxSeccompArg{Index: 1, Op: specs.OpEqualTo, Value: unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE}),
	}}
}

// vmmContainer is the one in which QEMU runs the machine of another, and has that one's limits.
func vmmContainer(c runner.Container) runner.Container {
	limits := c.Limits
	limits.PIDs, limits.DiskBytes = 0, 0
	// Until the machine is ready it runs only what its digests name. Its kernel sets its timers then, and must not be paused.
	limits.Millicores = max(limits.Millicores, (vmCPUs(c)+1)*1000)
	return runner.Container{
		Isolation: runner.IsolationContainer, Hostname: "vmm", User: "0:0", ReadOnly: true, NoNewPrivileges: true, CapDrop: []string{"ALL"},
		Namespaces: runner.Namespaces{IPC: "none"}, Limits: limits, Overhead: c.Overhead,
	}
}

// vmmSpec fills a bundle whose root has only QEMU, its libraries and its firmware, and returns the runtime's configuration.
func (l *launcher) vmmSpec(b *bundle, c *container, launch runner.Launch) (*specs.Spec, error) {
	inside := launch.Container
	folders, err := l.qemu.folders()
	if err = errors.Join(err, os.Mkdir(b.path(rootDir), 0o755), os.Chown(b.path(rootDir), b.users.root(), b.users.root())); err != nil {
		return nil, err
	}
	err = b.addProgramPath(l.qemu.path, "file")
	for _, dir := range slices.Concat(folders.libraries, folders.firmware) {
		err = errors.Join(err, b.addProgramPath(dir, "folder"))
	}
	if err != nil {
		return nil, err
	}
	var devices []specs.LinuxDeviceCgroup
	if inside.VM.Accelerator == runner.AcceleratorKVM {
		device, err := b.addKVM()
		if err != nil {
			return nil, err
		}
		devices = append(devices, device)
	}
	launch.Container = vmmContainer(inside)
	spec, err := buildSpec(launch, l.prepared(b, c))
	if err != nil {
		return nil, err
	}
	spec.Process.Args = l.qemu.args(inside, inside.Limits.DiskBytes > 0, launch.Disk != nil)
	spec.Process.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(folders.libraries, ":")}
	spec.Linux.Seccomp, spec.Linux.Resources.Devices = vmmFilter(), append(spec.Linux.Resources.Devices, devices...)
	return spec, nil
}

// limitFileSize keeps QEMU from making its disk's file larger. runc can set no such limit where root lacks
// SYS_RESOURCE, but the owner of the container's user namespace always can.
func (l *launcher) limitFileSize(b *bundle, c *container, size int64) error {
	for _, word := range listProcesses(l.cgroups.dir("pids", c.cgroup)) { // if there is none, the start fails with QEMU's own words
		pid, _ := strconv.Atoi(word)
		if pid <= 1 {
			continue
		}
		if err := b.users.asRoot(func() error {
			return unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(size), Max: uint64(size)}, nil)
		}); err != nil && !errors.Is(err, unix.ESRCH) {
			return runner.Unenforced("the size of QEMU's files cannot be limited: %v", err)
		}
	}
	return nil
}

// addProgramPath shows a path of the host at its own place, read-only, and with the access that any user has.
func (b *bundle) addProgramPath(name, kind string) error {
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	source, err := openWithoutLinks(resolved)
	if err != nil {
		return err
	}
	defer source.Close()
	return b.addHostPath(source, runner.Mount{Kind: kind, Target: name, ReadOnly: true}, nil)
}

// addKVM gives the container a node of its own for the device, since it is not in the group of the host's.
func (b *bundle) addKVM() (rule specs.LinuxDeviceCgroup, err error) {
	var host unix.Stat_t
	if err := unix.Stat(kvmDevice, &host); err != nil || host.Mode&unix.S_IFMT != unix.S_IFCHR {
		return rule, runner.Unenforced("this machine has no device %s", kvmDevice)
	}
	dir := b.path("devices")
	if err := errors.Join(os.Mkdir(dir, 0o755), mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=4096")); err != nil {
		return rule, err
	}
	node := filepath.Join(dir, "kvm")
	b.binds = append(b.binds, specs.Mount{Destination: kvmDevice, Type: "bind", Source: node, Options: []string{"bind", "nosuid", "noexec"}})
	rule = specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: new(int64(unix.Major(host.Rdev))), Minor: new(int64(unix.Minor(host.Rdev))), Access: "rw"}
	return rule, errors.Join(unix.Mknod(node, unix.S_IFCHR|0o600, int(host.Rdev)), os.Chown(node, b.users.root(), b.users.root()))
}
