//go:build linux && (amd64 || arm64)

package supervisor

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Offsets into the kernel's seccomp_data, on a little-endian machine.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArg0   = 16
	offsetArg1   = 24
	offsetArg2   = 32
	highHalf     = 4

	x32Calls = 0x40000000
)

// childFilter is added to the container's own seccomp filter, for programs only. It refuses to signal the supervisor,
// whose thread ids are 1 to lastThread; to change another process's limits; and to change the limit that holds the job
// id. All calls of another ABI, which has other numbers, are refused. kill(-1) skips only PID 1, so if a helper process
// is among those ids, as in a Pod, that call and signals to their groups are refused too.
func childFilter(lastThread uint32, hasHelper bool) []unix.SockFilter {
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	// jump skips yes instructions if the test holds, and otherwise no.
	jump := func(test uint16, value uint32, yes, no uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: yes, Jf: no}
	}
	answer := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}
	allow, deny := answer(unix.SECCOMP_RET_ALLOW), answer(unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM))

	arch := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		arch = unix.AUDIT_ARCH_AARCH64
	}
	filter := []unix.SockFilter{
		load(offsetArch), jump(unix.BPF_JEQ, arch, 0, 2),
		load(offsetNumber), jump(unix.BPF_JGE, x32Calls, 0, 1),
		answer(unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)),
	}
	rule := func(calls []uint32, body ...unix.SockFilter) {
		for i, call := range calls {
			rest, skip := uint8(len(calls)-1-i), uint8(0)
			if rest == 0 {
				skip = uint8(len(body))
			}
			filter = append(filter, jump(unix.BPF_JEQ, call, rest, skip))
		}
		filter = append(filter, body...)
	}
	signal := []unix.SockFilter{load(offsetArg0)}
	if hasHelper {
		signal = append(signal, jump(unix.BPF_JGE, -lastThread, 2, 0))
	}
	rule([]uint32{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PIDFD_OPEN},
		append(signal, jump(unix.BPF_JEQ, 0, 2, 0), jump(unix.BPF_JGT, lastThread, 1, 0), deny, allow)...)
	rule([]uint32{unix.SYS_SETRLIMIT},
		load(offsetArg0), jump(unix.BPF_JEQ, jobIDResource, 0, 1), deny, allow)
	rule([]uint32{unix.SYS_PRLIMIT64},
		load(offsetArg2), jump(unix.BPF_JEQ, 0, 0, 2),
		load(offsetArg2+highHalf), jump(unix.BPF_JEQ, 0, 5, 0), // it only reads
		load(offsetArg0), jump(unix.BPF_JEQ, 0, 0, 2),
		load(offsetArg1), jump(unix.BPF_JEQ, jobIDResource, 0, 1),
		deny, allow)
	return append(filter, allow)
}
