//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// removeTimeout is how long killed processes may take to leave their cgroup.
	removeTimeout = 30 * time.Second
)

// cgroups reads and removes the cgroups that a runtime makes. A cgroup is named by its path within a hierarchy.
type cgroups struct {
	version int
	// hierarchies are the folders at which they are mounted.
	hierarchies []string
}

func isCgroup2(dir string) bool {
	var info unix.Statfs_t
	return unix.Statfs(dir, &info) == nil && info.Type == unix.CGROUP2_SUPER_MAGIC
}

func findCgroups() (cgroups, error) {
	if isCgroup2(cgroupRoot) {
		return cgroups{version: 2, hierarchies: []string{cgroupRoot}}, nil
	}
	found := cgroups{version: 1}
	entries, err := os.ReadDir(cgroupRoot)
	for _, entry := range entries {
		if entry.IsDir() { // not a link to a hierarchy that has several controllers
			found.hierarchies = append(found.hierarchies, filepath.Join(cgroupRoot, entry.Name()))
		}
	}
	return found, err
}

// dir is the folder of a cgroup for one controller.
func (c cgroups) dir(controller, cgroup string) string {
	if c.version == 2 {
		controller = ""
	}
	return filepath.Join(cgroupRoot, controller, cgroup)
}

// requirements are what the machine must have for any container to start.
func (c cgroups) requirements() []runner.Requirement {
	has := func(controller, file string) bool {
		if c.version == 2 {
			offered, _ := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers"))
			return slices.Contains(strings.Fields(string(offered)), controller)
		}
		return unix.Access(filepath.Join(cgroupRoot, controller, file), unix.F_OK) == nil
	}
	return []runner.Requirement{
		{Reason: "memory and swap limits", Met: has("memory", "memory.memsw.limit_in_bytes")},
		{Reason: "CPU limits", Met: has("cpu", "cpu.cfs_quota_us") && (c.version == 2 || has("cpuacct", "cpuacct.usage"))},
		{Reason: "process limits", Met: has("pids", "cgroup.procs")},
	}
}

// checkLimits reads back what the runtime set, since a runtime may skip a limit that the kernel lacks.
func (c cgroups) checkLimits(cgroup string, want *specs.LinuxResources) error {
	type limit struct {
		file string
		most int64
	}
	limits := []limit{{"pids.max", *want.Pids.Limit}, {"memory.limit_in_bytes", *want.Memory.Limit},
		{"cpu.cfs_quota_us", *want.CPU.Quota}, {"memory.memsw.limit_in_bytes", *want.Memory.Swap}}
	if c.version == 2 {
		limits = []limit{limits[0], {"memory.max", *want.Memory.Limit}, {"cpu.max", *want.CPU.Quota}, {"memory.swap.max", *want.Memory.Swap - *want.Memory.Limit}}
	}
	for _, l := range limits {
		if l.most < 0 { // swap, which policy left unlimited
			continue
		}
		controller, _, _ := strings.Cut(l.file, ".")
		text, err := os.ReadFile(filepath.Join(c.dir(controller, cgroup), l.file))
		if err != nil {
			return runner.Unenforced("the runtime set no limit: %v", err)
		}
		var set int64
		if _, err := fmt.Sscan(string(text), &set); err != nil || set < 0 || set > l.most {
			return runner.Unenforced("the runtime set %s to %s, and not to %d", l.file, strings.TrimSpace(string(text)), l.most)
		}
	}
	return nil
}

// setCPU changes the share of a running container, and keeps its period.
func (c cgroups) setCPU(cgroup string, want *specs.LinuxCPU) error {
	file := "cpu.cfs_quota_us"
	if c.version == 2 {
		file = "cpu.max"
	}
	return os.WriteFile(filepath.Join(c.dir("cpu", cgroup), file), fmt.Append(nil, *want.Quota), 0)
}

// openCounters opens, for reading only, the files from [protocol.FileCPUNanoseconds] on. It returns those that it opened also with an error.
func (c cgroups) openCounters(cgroup string) (files []*os.File, counters []protocol.Counter, err error) {
	names := []string{"cpuacct.usage", "memory.max_usage_in_bytes", "memory.oom_control"}
	counters = []protocol.Counter{{Unit: 1}, {Unit: 1}, {Key: "oom_kill", Unit: 1}}
	if c.version == 2 {
		names, counters[0] = []string{"cpu.stat", "memory.peak", "memory.events"}, protocol.Counter{Key: "usage_usec", Unit: 1000}
	}
	for _, name := range names {
		controller, _, _ := strings.Cut(name, ".")
		file, err := os.Open(filepath.Join(c.dir(controller, cgroup), name))
		if err != nil {
			return files, nil, err
		}
		files = append(files, file)
	}
	return files, counters, nil
}

// remove kills a cgroup's processes, and removes it and those below it. A runtime's own delete command
// could not do this after a crash, when its state is gone, and would cost another process for each container.
func (c cgroups) remove(cgroup string) error {
	deadline := time.Now().Add(removeTimeout)
	// The hierarchy in which launchers look for leftovers goes last.
	last := c.dir("pids", cgroup)
	killAll(last, deadline)
	for _, hierarchy := range c.hierarchies {
		if dir := filepath.Join(hierarchy, cgroup); dir != last {
			if err := removeCgroupDir(dir, deadline); err != nil {
				return err
			}
		}
	}
	return removeCgroupDir(last, deadline)
}

func removeCgroupDir(dir string, deadline time.Time) error {
	for pause := time.Millisecond / 4; ; pause = min(2*pause, 100*time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return &fs.PathError{Op: "removing the cgroup", Path: dir, Err: err}
		}
		for _, name := range subdirs(dir) {
			if err := removeCgroupDir(filepath.Join(dir, name), deadline); err != nil {
				return err
			}
		}
		killAll(dir, deadline)
		time.Sleep(pause)
	}
}

func subdirs(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // a cgroup that is gone has none
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func listProcesses(dir string) []string {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // a cgroup that is gone has none
	return strings.Fields(string(text))
}

// killAll waits for the processes to end. It sees none of another launcher's, which are in another PID namespace.
func killAll(dir string, deadline time.Time) {
	handles := map[string]int{}
	for _, word := range listProcesses(dir) {
		if pid, _ := strconv.Atoi(word); pid > 1 && handles[word] == 0 {
			if fd, err := unix.PidfdOpen(pid, 0); err == nil {
				defer unix.Close(fd)
				handles[word] = fd
			}
		}
	}
	// Only an id that is still listed is sure not to have gone to another container's process.
	var killed []int
	for _, word := range listProcesses(dir) {
		if fd, ok := handles[word]; ok && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil {
			killed = append(killed, fd)
		}
	}
	for _, fd := range killed {
		// After an interruption, the caller finds the cgroup busy and calls again.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(max(time.Until(deadline).Milliseconds(), 0)))
	}
}
