//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// readProc returns the start of one of a process's files, or nothing if the process has gone.
func readProc(pid int, name string) string {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var buffer [2048]byte
	n, _ := unix.Read(fd, buffer[:])
	return string(buffer[:max(n, 0)])
}

// procStat is a part of /proc/PID/stat.
type procStat struct {
	name, state           string
	parent, residentPages int64
	cpu, childrenCPU      time.Duration
}

func parseStat(text string) (stat procStat, ok bool) {
	// The fields are counted from the one after the name, which may hold anything.
	const parent, utime, rss = 1, 11, 21
	first, last := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[last+1:])
	if first < 0 || last < first || len(fields) <= rss {
		return stat, false
	}
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(fields[i], 10, 64)
		return max(n, 0)
	}
	ticks := func(i int) time.Duration { return time.Duration(number(i)+number(i+1)) * clockTick }
	return procStat{
		name: text[first+1 : last], state: fields[0], parent: number(parent), residentPages: number(rss),
		cpu: ticks(utime), childrenCPU: ticks(utime + 2),
	}, true
}

// realIDs returns 0 for a process that has gone.
func realIDs(pid int) (uid, gid int64) {
	status := readProc(pid, "status")
	// The first line has the process's name, which is its own choice. gVisor does not escape it, so the last match counts.
	after := func(key string) int64 { return numberAfter(status[strings.LastIndex(status, "\n"+key)+1:], key) }
	return after("Uid:"), after("Gid:")
}

func jobIDOf(pid int) uint64 {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, jobIDResource, nil, &limit)
	if errors.Is(err, unix.EPERM) { // it has changed its user or group
		return uint64(numberAfter(readProc(pid, "limits"), "set")) // the line is "Max resident set"
	}
	return limit.Max
}

// prlimit also reaches a process of another user, unless that has mixed ids. The kernel asks that the caller's real ids
// be the target's, so this thread takes them for the one call. Its effective ids, and so its rights, stay as they are.
func prlimit(pid, resource int, set, get *unix.Rlimit) error {
	err := unix.Prlimit(pid, resource, set, get)
	if !errors.Is(err, unix.EPERM) || unix.Geteuid() != 0 {
		return err
	}
	uid, gid := realIDs(pid)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer setRealIDs(int64(unix.Getuid()), int64(unix.Getgid()))
	setRealIDs(uid, gid)
	return unix.Prlimit(pid, resource, set, get)
}

// setRealIDs changes only this thread. After a failure, the call that it was for fails too.
func setRealIDs(uid, gid int64) {
	const unchanged = ^uintptr(0)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, uintptr(gid), unchanged, unchanged)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, uintptr(uid), unchanged, unchanged)
}
