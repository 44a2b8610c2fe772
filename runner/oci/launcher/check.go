//go:build linux

package launcher

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/sallyport-dev/sallyport/runner"
)

// nobody is the user and the group that own nothing on a host.
const nobody = 65534

// A gateway's name becomes part of a path.
var gatewayName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_-]{0,47}$`)

// check is the launcher's own check of a launch. It assumes nothing about what the gateway has checked.
func (l *launcher) check(launch runner.Launch, boot *bootFiles) error {
	c := launch.Container
	_, offered := l.facts.Runtimes[c.Isolation]
	_, capabilityErr := capabilities(c)
	own := append(Requirements(c),
		runner.Requirement{Met: len(l.facts.Lacks) == 0, Reason: "the machine lacks " + strings.Join(l.facts.Lacks, ", ")},
		runner.Requirement{Met: offered, Reason: fmt.Sprintf("the launcher has no runtime for the isolation tier %q", c.Isolation)},
		runner.Requirement{Met: boot == nil && c.VM == nil || boot != nil && c.VM != nil && boot.vm == *c.VM, Reason: "the files to boot from are not those of the container's virtual machine"},
		runner.Requirement{Met: capabilityErr == nil, Reason: fmt.Sprint(capabilityErr)},
		runner.Requirement{Met: !addsSysAdmin(c) || launch.Image.GuestFrom == nil, Reason: sysAdminReason},
		runner.Requirement{Met: c.Limits.DiskBytes == 0 || l.noDisks == "", Reason: "the launcher cannot make a disk, because " + l.noDisks},
		runner.Requirement{Met: launch.Disk == nil || launch.Disk.From == "", Reason: "a disk is copied before its container starts"},
	)
	for _, m := range c.Mounts {
		if !m.Anonymous() {
			own = append(own, l.sourceRequirement(m))
		}
	}
	return launch.Check(own...)
}

func (l *launcher) sourceRequirement(m runner.Mount) runner.Requirement {
	reserved := []string{"/proc", "/sys", "/dev", RunDir, l.config.DataDir, l.config.Socket}
	if slices.ContainsFunc(reserved, func(dir string) bool { return within(m.Source, dir) || within(dir, m.Source) }) {
		return runner.Requirement{Reason: fmt.Sprintf("the host path %q would reach the launcher or the kernel", m.Source)}
	}
	listed, flag := l.config.WritableMounts, "--allow-writable-mount"
	if m.ReadOnly {
		listed, flag = slices.Concat(listed, l.config.Mounts), "--allow-mount"
	}
	return runner.Requirement{
		Met:    m.Source == path.Clean(m.Source) && slices.ContainsFunc(listed, func(dir string) bool { return within(m.Source, dir) }),
		Reason: fmt.Sprintf("the launcher's %s flags do not list the host path %q", flag, m.Source),
	}
}

// checkWriter keeps a gateway that is not root from becoming another user of the host. What a container writes to
// a mount has the same owner on the host as inside, and it could leave a set-uid program there. So it may write only
// as nobody or as the source's owner, and never as root, and must have no way to change its user.
func (l *launcher) checkWriter(c runner.Container, source *os.File) error {
	info, err := source.Stat()
	if err != nil || l.config.UID == 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	uid, gid, _ := c.UserIDs()
	safe := func(id int64, owner uint32) bool { return id == nobody || id != 0 && id == int64(owner) }
	if held, _ := capabilities(c); !safe(uid, owner.Uid) || !safe(gid, owner.Gid) || len(held) > 0 {
		return runner.Unenforced("to write to %q, a container must have no capabilities, and be %d or the path's owner, but not root", source.Name(), nobody)
	}
	return nil
}
