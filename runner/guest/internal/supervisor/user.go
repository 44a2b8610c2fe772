//go:build linux && (amd64 || arm64)

package supervisor

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const (
	// maxAccountsBytes bounds /etc/passwd and /etc/group, each. A program may have written them.
	maxAccountsBytes = 1 << 20
	// maxID leaves out the value that means "no change" to the kernel.
	maxID       = 1<<31 - 1
	defaultHome = "/tmp"
)

// account is a user of the container. A nil one is the supervisor's own, and its methods do nothing.
type account struct {
	uid, gid int
	groups   []uint32
	home     string
}

// userOf looks up a program's user, and puts that user's home in place of an empty HOME.
func (d disk) userOf(p *wire.Program) (*account, error) {
	who, err := d.lookUp(p.User)
	if i := slices.Index(p.Env, "HOME="); who != nil && i >= 0 {
		p.Env[i] += who.home
	}
	return who, err
}

// lookUp resolves USER or USER:GROUP as Docker does. It returns nil for the empty name.
func (d disk) lookUp(name string) (*account, error) {
	if name == "" {
		return nil, nil
	}
	passwd, errPasswd := d.readAccounts("/etc/passwd")
	group, errGroup := d.readAccounts("/etc/group")
	if err := cmp.Or(errPasswd, errGroup); err != nil {
		return nil, err
	}
	found, err := user.GetExecUser(name, nil, passwd, group)
	if err != nil {
		return nil, wire.FailedNoUser
	}
	who := &account{uid: found.Uid, gid: found.Gid, home: cmp.Or(found.Home, defaultHome)}
	for _, id := range append([]int{who.uid, who.gid}, found.Sgids...) {
		if id < 0 || id > maxID {
			return nil, wire.FailedNoUser
		}
		who.groups = append(who.groups, uint32(id))
	}
	who.groups = slices.Compact(slices.Sorted(slices.Values(who.groups[1:])))
	return who, nil
}

// readAccounts takes a file that is missing, or is no regular file, as empty, so that a user given by numbers can still mend it.
func (d disk) readAccounts(name string) (io.Reader, error) {
	f, st, err := d.open(unix.S_IFREG, unix.AT_FDCWD, name, unix.O_RDONLY)
	if err != nil {
		if code := failureOf(err); code == wire.FailedNotExist || code == wire.FailedFileType || code == wire.FailedPermission {
			err = nil
		}
		return bytes.NewReader(nil), err
	}
	defer f.close()
	content := make([]byte, min(st.Size, maxAccountsBytes))
	n, err := io.ReadFull(f, content)
	if content = content[:n]; int64(n) < st.Size { // half a line could name other ids
		content = content[:bytes.LastIndexByte(content, '\n')+1]
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return bytes.NewReader(content), err
}

func (a *account) sameIDs(b *account) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.uid == b.uid && a.gid == b.gid
}

func (a *account) equal(b *account) bool {
	return a.sameIDs(b) && (a == nil || slices.Equal(a.groups, b.groups))
}

func (a *account) isOurs() bool {
	return a == nil || a.uid == unix.Geteuid() && a.gid == unix.Getegid()
}

// give makes the user the owner of something that the supervisor has just made. It follows no link.
func (a *account) give(dir int, name string) error {
	if a.isOurs() {
		return nil
	}
	return unix.Fchownat(dir, name, a.uid, a.gid, unix.AT_SYMLINK_NOFOLLOW)
}

// planSwitch adds the calls by which a child becomes the user.
func (a *account) planSwitch(r *execPlan) {
	if a == nil {
		return
	}
	uid, gid := uintptr(a.uid), uintptr(a.gid)
	groups := []uintptr{uintptr(len(a.groups)), pin(r, &a.groups[0])}
	if a.isOurs() {
		r.try(unix.SYS_SETGROUPS, groups...) // it takes a capability even to change nothing
	} else {
		for fd := range uintptr(3) {
			r.try(unix.SYS_FCHOWN, fd, uid, gid) // so that /dev/stdout opens
		}
		r.add(unix.SYS_SETGROUPS, groups...)
		// The child shares the supervisor's memory, and a change of ids sets that to the host's default for dumps.
		r.add(unix.SYS_SETRESGID, gid, gid, gid)
		r.add(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
		r.add(unix.SYS_SETRESUID, uid, uid, uid)
		r.add(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	if a.uid != 0 { // the change of user leaves the inheritable set
		r.add(unix.SYS_CAPSET, pin(r, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), pin(r, new([2]unix.CapUserData)))
	}
}
