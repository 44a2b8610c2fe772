//go:build linux

package launcher

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/moby/sys/capability"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
)

// describeContainer returns, for a machine's init, the container that a runtime would make on the host.
func describeContainer(launch runner.Launch, l *layer) (*vminit.Container, error) {
	c := launch.Container
	spec, err := buildSpec(launch, prepared{})
	if err != nil {
		return nil, err
	}
	process := vminit.Process{
		Args: spec.Process.Args, Env: spec.Process.Env, UID: spec.Process.User.UID, GID: spec.Process.User.GID, NoNewPrivileges: spec.Process.NoNewPrivileges,
		ReadOnly: spec.Root.Readonly, MaskedPaths: spec.Linux.MaskedPaths, ReadOnlyPaths: spec.Linux.ReadonlyPaths,
	}
	if launch.Disk != nil {
		process.Args = append(process.Args, vminit.FlushFlag)
	}
	for _, one := range capability.ListKnown() {
		if slices.Contains(spec.Process.Capabilities.Bounding, "CAP_"+strings.ToUpper(one.String())) {
			process.Capabilities |= 1 << one
		}
	}
	for _, m := range spec.Mounts {
		process.Mounts = append(process.Mounts, vminit.Mount{Target: m.Destination, Type: m.Type, Options: m.Options})
	}
	if spec.Linux.Seccomp != nil {
		filter, err := compileFilter(spec.Linux.Seccomp)
		if err != nil {
			return nil, err
		}
		raw, err := bpf.Assemble(filter)
		if err != nil {
			return nil, err
		}
		process.Seccomp, _ = binary.Append(nil, binary.LittleEndian, raw) // the instructions have a fixed size
	}
	memory, pids := c.ProgramsCgroup()
	return &vminit.Container{
		Root: vminit.Root{Layer: l.files, Files: l.behindLinks, Disk: c.Limits.DiskBytes > 0, Kept: launch.Disk != nil}, Process: process,
		MemoryBytes: memory, PIDs: pids, Hostname: spec.Hostname, Sysctl: spec.Linux.Sysctl,
	}, nil
}

// Offsets into the kernel's seccomp_data.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

// compileFilter does for x86-64 what a runtime has libseccomp do. It refuses whatever the default filter does not use.
// The rules of that filter do not overlap, so the first that matches decides.
func compileFilter(profile *specs.LinuxSeccomp) ([]bpf.Instruction, error) {
	load := func(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }
	otherwise, err := compileAction(profile.DefaultAction, profile.DefaultErrnoRet)
	if err != nil {
		return nil, err
	}
	filter := []bpf.Instruction{load(offsetArch), bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.AUDIT_ARCH_X86_64, SkipTrue: 1}, otherwise, load(offsetNumber)}
	for _, rule := range profile.Syscalls {
		action, err := compileAction(rule.Action, rule.ErrnoRet)
		if err != nil {
			return nil, err
		}
		body := []bpf.Instruction{action}
		if len(rule.Args) > 0 {
			arg := rule.Args[0]
			mask, value := ^uint64(0), arg.Value
			if arg.Op == specs.OpMaskedEqual {
				mask, value = arg.Value, arg.ValueTwo
			}
			test, known := map[specs.LinuxSeccompOperator]bpf.JumpTest{
				specs.OpEqualTo: bpf.JumpEqual, specs.OpMaskedEqual: bpf.JumpEqual, specs.OpLessThan: bpf.JumpLessThan}[arg.Op]
			if !known || len(rule.Args) > 1 || value>>32 != 0 {
				return nil, fmt.Errorf("the seccomp rule for %s is not supported in a virtual machine", rule.Names)
			}
			low := offsetArgs + 8*uint32(arg.Index)
			body = []bpf.Instruction{
				load(low + 4), bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: uint32(mask >> 32), SkipTrue: 4},
				load(low), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: uint32(mask)}, bpf.JumpIf{Cond: test, Val: uint32(value), SkipFalse: 1},
				action, load(offsetNumber),
			}
		}
		for _, name := range rule.Names {
			if number, ok := arch.X86_64.SyscallNames[name]; ok {
				filter = append(append(filter, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(number), SkipFalse: uint8(len(body))}), body...)
			}
		}
	}
	return append(filter, otherwise), nil
}

func compileAction(action specs.LinuxSeccompAction, errno *uint) (bpf.Instruction, error) {
	switch {
	case action == specs.ActAllow:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, nil
	case action == specs.ActErrno && errno != nil:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(*errno)}, nil
	}
	return nil, fmt.Errorf("the seccomp action %s is not supported in a virtual machine", action)
}
