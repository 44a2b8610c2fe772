//go:build linux

package launcher

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
)

// decide is what a profile says of a call, read directly.
func decide(profile *specs.LinuxSeccomp, name string, arg uint64) (action uint32, rules int) {
	action = unix.SECCOMP_RET_ERRNO | uint32(*profile.DefaultErrnoRet)
	answers := map[uint32]bool{}
	for _, rule := range profile.Syscalls {
		if !slices.Contains(rule.Names, name) || slices.ContainsFunc(rule.Args, func(a specs.LinuxSeccompArg) bool {
			return !map[specs.LinuxSeccompOperator]bool{specs.OpEqualTo: arg == a.Value, specs.OpLessThan: arg < a.Value, specs.OpMaskedEqual: arg&a.Value == a.ValueTwo}[a.Op]
		}) {
			continue
		}
		if action = unix.SECCOMP_RET_ALLOW; rule.Action != specs.ActAllow {
			action = unix.SECCOMP_RET_ERRNO | uint32(*rule.ErrnoRet)
		}
		answers[action] = true
	}
	return action, len(answers)
}

func TestACompiledFilterDecidesAsItsProfileDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, added := range [][]string{nil, {"SYS_ADMIN", "SYS_PTRACE"}} {
		spec, err := buildSpec(runner.Launch{Container: runner.Container{User: "0:0", Seccomp: "default", CapDrop: []string{"ALL"}, CapAdd: added}}, prepared{})
		if err != nil {
			t.Fatal(err)
		}
		filter, err := compileFilter(spec.Linux.Seccomp)
		if err != nil || len(filter) > unix.BPF_MAXINSNS {
			t.Fatalf("%d instructions: %v", len(filter), err)
		}
		machine, err := bpf.NewVM(filter)
		if err != nil {
			t.Fatal(err)
		}
		// This interpreter reads each word as a network packet has it.
		run := func(architecture, number uint32, arg uint64) uint32 {
			data, _ := binary.Append(nil, binary.BigEndian, [16]uint32{number, architecture, 0, 0, uint32(arg), uint32(arg >> 32)})
			action, err := machine.Run(data)
			if err != nil {
				t.Fatal(err)
			}
			return uint32(action)
		}
		const refused = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
		for _, name := range slices.Sorted(maps.Keys(arch.X86_64.SyscallNames)) {
			number, args := uint32(arch.X86_64.SyscallNames[name]), []uint64{0, random.Uint64()}
			// An argument may equal the number of another call.
			for i := uint64(0); i < 512 && slices.Contains([]string{"socket", "personality", "clone"}, name); i++ {
				args = append(args, i, 1<<32|i, 1<<(i%64))
			}
			for _, arg := range args {
				if want, answers := decide(spec.Linux.Seccomp, name, arg); answers > 1 || run(unix.AUDIT_ARCH_X86_64, number, arg) != want {
					t.Fatalf("%s(%#x) with %v: got %#x, want %#x, of %d answers", name, arg, added, run(unix.AUDIT_ARCH_X86_64, number, arg), want, answers)
				}
			}
			if run(unix.AUDIT_ARCH_I386, number, 0) != refused || run(unix.AUDIT_ARCH_X86_64, number|uint32(arch.X32.SeccompMask), 0) != refused {
				t.Fatalf("the 32-bit call %d is not refused", number)
			}
		}
	}
}

func TestAFilterThatCannotBeCompiledIsRefused(t *testing.T) {
	for _, rule := range []specs.LinuxSyscall{
		{Action: specs.ActLog},
		{Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpNotEqual}}},
		{Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo, Value: 1 << 32}}},
		{Action: specs.ActAllow, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo}, {Op: specs.OpEqualTo, Index: 1}}},
	} {
		_, err := compileFilter(&specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{rule}})
		if err == nil || !strings.Contains(err.Error(), "not supported in a virtual machine") {
			t.Errorf("%+v: got %v", rule, err)
		}
	}
}

// speaking returns the line to a machine that sends a text, and then stops unless it is to hang.
func speaking(t *testing.T, text string, hang bool) *machine {
	t.Helper()
	m, theirs, err := newMachine()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.close(); _ = theirs.Close() })
	go func() {
		if _, _ = io.WriteString(theirs, text); !hang {
			_ = theirs.Close()
		}
	}()
	return m
}

func replies(all ...vminit.Reply) (text string) {
	for _, reply := range all {
		line, _ := json.Marshal(reply)
		text += string(line) + "\n"
	}
	return text
}

func TestAListOfChangesFromAHostileMachine(t *testing.T) {
	good := runner.Change{Path: "/a\xff", Kind: runner.ChangeAdded, Type: runner.TypeFile, Mode: 0o4755, SHA256: strings.Repeat("0", 64)}
	edited := func(edit func(*runner.Change)) string {
		change := good
		edit(&change)
		return replies(vminit.Reply{Change: change.JSON()}, vminit.Reply{})
	}
	for _, c := range []struct{ text, want string }{
		{replies(vminit.Reply{}), ""},
		{"", "it has stopped"},
		{"{\n", "a malformed reply"},
		{strings.Repeat(" ", 2*maxReplyBytes), "too long a reply"},
		{replies(vminit.Reply{Error: "\x1b[2J" + strings.Repeat("x", 999)}), `said "\x1b[2Jxx`},
		{replies(vminit.Reply{TooDeep: true}), runner.ErrChangesCut.Error()},
		{edited(func(c *runner.Change) { c.Path = "a" }), "impossible"},
		{edited(func(c *runner.Change) { c.Path = "/a/../b" }), "impossible"},
		{edited(func(c *runner.Change) { c.Link = "\x00" }), "impossible"},
		{edited(func(c *runner.Change) { c.Kind = "other" }), "impossible"},
		{edited(func(c *runner.Change) { c.Kind = runner.ChangeDeleted }), "impossible"},
		{edited(func(c *runner.Change) { c.Type = "<b>" }), "impossible"},
		{edited(func(c *runner.Change) { c.Mode = -1 }), "impossible"},
		{edited(func(c *runner.Change) { c.SizeBytes = -1 }), "impossible"},
		{edited(func(c *runner.Change) { c.SHA256 += "\n" }), "impossible"},
	} {
		var got []runner.Change
		err := receiveChanges(t.Context(), speaking(t, replies(vminit.Reply{Change: good.JSON()})+c.text, false), func(change runner.Change) error {
			got = append(got, change)
			return nil
		})
		if !slices.Equal(got, []runner.Change{good}) || (err == nil) != (c.want == "") || err != nil && (!strings.Contains(err.Error(), c.want) || len(err.Error()) > 400) {
			t.Errorf("%.80q: got %v and %v, want %q", c.text, got, err, c.want)
		}
	}
}

func FuzzReceiveChanges(f *testing.F) {
	f.Add(replies(vminit.Reply{Change: runner.Change{Path: "/a", Kind: runner.ChangeDeleted}.JSON()}, vminit.Reply{}))
	f.Add(replies(vminit.Reply{Change: runner.Change{Path: "/a", Kind: runner.ChangeAdded, Type: runner.TypeLink, Link: "b"}.JSON()}))
	f.Fuzz(func(t *testing.T, text string) {
		_ = receiveChanges(t.Context(), speaking(t, text, false), func(c runner.Change) error {
			if !strings.HasPrefix(c.Path, "/") || strings.Contains(c.Path+"/", "/../") || len(c.Path) > len(text) || len(c.Kind)+len(c.Type)+len(c.SHA256) > 80 {
				t.Errorf("got %+v", c)
			}
			return nil
		})
	})
}

func TestAFreezeWaitsForItsOwnAnswer(t *testing.T) {
	if err := speaking(t, replies(vminit.Reply{ID: 7, Error: "old"}, vminit.Reply{ID: 1}), true).Freeze(t.Context()); err != nil {
		t.Errorf("after a late answer: %v", err)
	}
	if err := speaking(t, "", false).Freeze(t.Context()); err != nil {
		t.Errorf("a machine that has stopped: %v", err)
	}
	if err := speaking(t, "garbage\n", true).Freeze(t.Context()); err == nil || !strings.Contains(err.Error(), "malformed") {
		t.Errorf("a machine that still runs: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := speaking(t, replies(vminit.Reply{ID: 7}), true).Freeze(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("a machine that does not answer: %v", err)
	}
}

func TestAnInitialDiskOfAnotherReleaseIsRefused(t *testing.T) {
	err := speaking(t, replies(vminit.Reply{Version: vminit.Version + 1}), true).configure(t.Context(), vminit.Config{})
	if !errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), `run "sallyport init" again`) {
		t.Errorf("got %v", err)
	}
}
