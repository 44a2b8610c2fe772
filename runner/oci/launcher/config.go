// Package launcher is the only part of Sallyport that needs root. It starts containers with an OCI runtime, for one
// user, and does not trust that user: it takes a typed launch, checks it, and builds the runtime's bundle itself.
//
// It is the first process of a PID namespace and has a mount namespace of its own. However it ends, the kernel
// ends every container and drops every mount. Only empty cgroups can be left, which the next launcher removes,
// and a disk that was frozen for a snapshot, which its parent or the next launcher thaws.
package launcher

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

const (
	// RunDir is shared by all the launchers of a machine.
	RunDir = "/run/sallyport"
	// DefaultSocket is where a gateway that is not root looks for its launcher.
	DefaultSocket = RunDir + "/launcher.sock"
	// DefaultDataDir holds the unpacked images and the disks.
	DefaultDataDir = "/var/lib/sallyport-launcher"
	// ChildFlag is the flag of "sallyport launcher" that makes it call [RunChild].
	ChildFlag = "child"
)

// Config is all that a launcher may do for its gateway.
type Config struct {
	// Socket is where it listens. If empty, it chooses a new path in [RunDir].
	Socket string
	// UID is the gateway's user.
	UID     int
	DataDir string
	// Runtimes maps a tier to a program. Unless they are named here, "container"
	// is crun or else runc, "gvisor" is runsc and "microvm" is qemu-system-x86_64, if those are on PATH.
	Runtimes map[string]string
	// Mounts are the host paths that may be mounted read-only, with all that is
	// below them. WritableMounts may also be mounted writable.
	Mounts, WritableMounts []string
	// IDs are the host's user and group ids that containers get. The zero value means [DefaultIDs].
	IDs IDs
}

func (c Config) dataDir() string { return cmp.Or(c.DataDir, DefaultDataDir) }

// rangeSize is how many ids one container gets.
const rangeSize = 1 << 16

// IDs is a span of host ids.
type IDs struct{ First, Count uint32 }

// DefaultIDs lie above those that shadow, SSSD and systemd hand out, and below 2^31, which some programs mishandle.
func DefaultIDs() IDs { return IDs{First: 0x7740_0000, Count: 2048 * rangeSize} }

func (i *IDs) String() string { return fmt.Sprintf("%d:%d", i.First, i.Count) }

// Type names the form of the flag's value.
func (*IDs) Type() string { return "FIRST:COUNT" }

// Set parses FIRST:COUNT.
func (i *IDs) Set(text string) error {
	firstText, countText, _ := strings.Cut(text, ":")
	first, errFirst := strconv.ParseUint(firstText, 10, 32)
	count, errCount := strconv.ParseUint(countText, 10, 32)
	if errFirst != nil || errCount != nil || min(first, count) == 0 || first%rangeSize != 0 || count%rangeSize != 0 || first+count >= 1<<32 {
		return fmt.Errorf("write FIRST:COUNT, as two positive multiples of %d whose sum is below 2^32", rangeSize)
	}
	i.First, i.Count = uint32(first), uint32(count)
	return nil
}
