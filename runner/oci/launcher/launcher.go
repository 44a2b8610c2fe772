//go:build linux

package launcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/flock"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/store"
)

// cgroupPrefix begins the name of each launcher's cgroup, which holds its containers'. A live launcher has its own locked.
const cgroupPrefix = "sallyport-launcher-"

type launcher struct {
	config   Config
	log      *slog.Logger
	facts    protocol.Facts
	runtimes map[string]ociRuntime
	children *children
	store    *store.Store
	disks    *disk.Store
	// noDisks is the reason that the machine cannot make disks, if it cannot.
	noDisks string
	format  disk.Formatter
	// qemu is nil if the machine can run no virtual machine. comparisons has a place for each that lists changes.
	qemu        *qemu
	comparisons chan struct{}
	ids         *idAllocator
	cgroups     cgroups
	cgroup      string
	oomScore    int

	mu      sync.Mutex
	running map[*container]runningContainer
	// leftovers are the containers of dead launchers that were removed, and that no sweep has reported yet.
	leftovers []string
}

// RunChild is the process that [Start] starts. It reads its [Config] from standard input, and serves until that ends.
func RunChild(log *slog.Logger) error {
	// It stops when its parent says so, and a log that nobody reads any more must not cut that short.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	l := &launcher{log: log, running: map[*container]runningContainer{}, comparisons: make(chan struct{}, maxComparisons)}
	if err := json.NewDecoder(os.Stdin).Decode(&l.config); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	report := func(s startup) { _ = json.NewEncoder(os.Stdout).Encode(s) } // without a parent, the input has ended too
	listening := false
	err := l.run(ctx, func() {
		listening = true
		report(startup{Socket: l.config.Socket})
	})
	if err != nil && !listening {
		report(startup{Error: err.Error()})
		return nil
	}
	return err
}

func (l *launcher) run(ctx context.Context, listening func()) (err error) {
	if err := setUpMounts(); err != nil {
		return err
	}
	if l.oomScore, err = limitContainers(); err != nil {
		return err
	}
	if l.runtimes, err = findRuntimes(l.config.Runtimes); err != nil {
		return err
	}
	l.children = reapChildren()
	if l.cgroups, err = findCgroups(); err != nil {
		return err
	}
	lock, err := flock.MakeDir(l.cgroups.dir("pids", ""), cgroupPrefix)
	if err != nil {
		return fmt.Errorf("making a cgroup: %w", err)
	}
	defer lock.Close()
	l.cgroup = "/" + filepath.Base(lock.Name())
	defer func() { err = errors.Join(err, l.cgroups.remove(l.cgroup)) }()
	if err := l.resolvePaths(); err != nil {
		return err
	}
	limits := store.DefaultLimits()
	limits.Promised = func() int64 { return l.disks.Promised() }
	if l.store, err = store.Open(l.config.DataDir, limits); err != nil {
		return err
	}
	if err := l.openDisks(); err != nil {
		return err
	}
	if err := l.removeLeftovers(); err != nil {
		l.log.Warn("what an earlier launcher left was not all removed", "error", err)
	}
	l.ids = newIDAllocator(cmp.Or(l.config.IDs, DefaultIDs()), filepath.Join(RunDir, "ids.lock"), "/etc")
	var noVMs error
	if l.qemu, noVMs = l.findQEMU(); noVMs != nil && l.config.Runtimes[runner.IsolationMicroVM] != "" {
		return fmt.Errorf("the %s tier's runtime: %w", runner.IsolationMicroVM, noVMs)
	}
	l.facts = l.describe(noVMs)
	listener, err := listen(l.config.Socket, l.config.UID)
	if err != nil {
		return err
	}
	listening()
	return l.serve(ctx, listener)
}

// ownSocket is where the launcher of a cgroup listens if it is given no socket.
func ownSocket(cgroup string) string { return filepath.Join(RunDir, cgroup+".sock") }

// resolvePaths makes the configured paths comparable with the source of a mount, which has no symbolic links.
func (l *launcher) resolvePaths() error {
	c := &l.config
	c.DataDir = c.dataDir()
	if err := os.MkdirAll(c.DataDir, 0o700); err != nil {
		return err
	}
	socketDir, socketName := filepath.Split(cmp.Or(c.Socket, ownSocket(l.cgroup)))
	paths := []*string{&c.DataDir, &socketDir}
	for _, list := range [][]string{c.Mounts, c.WritableMounts} {
		for i := range list {
			paths = append(paths, &list[i])
		}
	}
	for _, path := range paths {
		if !filepath.IsAbs(*path) {
			return fmt.Errorf("the launcher takes only absolute paths, and not %q", *path)
		}
		resolved, err := filepath.EvalSymlinks(*path)
		if err != nil {
			return err
		}
		*path = resolved
	}
	c.Socket = filepath.Join(socketDir, socketName)
	return nil
}

// removeLeftovers removes the cgroups and the sockets of launchers that have died, and their unfinished disks.
func (l *launcher) removeLeftovers() error {
	err := disk.RemoveAbandoned(l.config.DataDir) // first, since a frozen disk keeps processes from ending
	for _, name := range subdirs(l.cgroups.dir("pids", "")) {
		if !strings.HasPrefix(name, cgroupPrefix) {
			continue
		}
		lock, lockErr := flock.Exclusive(l.cgroups.dir("pids", name))
		if lockErr != nil {
			continue // its launcher is alive, or another is removing it
		}
		containers := subdirs(lock.Name())
		failure := os.Remove(ownSocket(name))
		if failure == nil || errors.Is(failure, fs.ErrNotExist) {
			failure = l.cgroups.remove(name)
		}
		if err = errors.Join(err, failure, lock.Close()); failure == nil {
			l.mu.Lock()
			l.leftovers = append(l.leftovers, containers...)
			l.mu.Unlock()
		}
	}
	return err
}

func (l *launcher) describe(noVMs error) protocol.Facts {
	facts := protocol.Facts{CgroupVersion: l.cgroups.version, Runtimes: map[string]string{}}
	for tier, r := range l.runtimes {
		facts.Runtimes[tier] = r.name + " " + r.version
	}
	if noVMs != nil {
		facts.NoVMs = noVMs.Error()
	} else {
		facts.Runtimes[runner.IsolationMicroVM] = "QEMU " + l.qemu.version
	}
	facts.Facts = runner.FactsForTiers(func(tier string) bool { return facts.Runtimes[tier] != "" })
	var system unix.Utsname
	var machine unix.Sysinfo_t
	_, _ = unix.Uname(&system), unix.Sysinfo(&machine) // neither can fail
	facts.Arch, facts.Kernel, facts.UserNamespace = runtime.GOARCH, unix.ByteSliceToString(system.Release[:]), runner.UserNamespacePrivate
	facts.MemoryBytes, facts.DataDir, facts.Sockets = int64(machine.Totalram)*int64(machine.Unit), l.config.DataDir, []string{l.config.Socket}
	if facts.NoDisks = l.noDisks; l.noDisks == "" {
		facts.DiskLimit, facts.KeptDisks = runner.DiskOwn, facts.Tiers
	}
	var major, minor int
	_, _ = fmt.Sscanf(facts.Kernel, "%d.%d", &major, &minor) // what cannot be read counts as too old
	facts.Lacks = runner.Unmet(append(l.cgroups.requirements(),
		runner.Requirement{Reason: "Linux 5.19 or later, for overlays on id-mapped mounts", Met: slices.Compare([]int{major, minor}, []int{5, 19}) >= 0},
		runner.Requirement{Reason: "a runtime: crun, runc or runsc", Met: len(facts.Tiers) > 0},
	))
	return facts
}
