//go:build linux && (amd64 || arm64)

package supervisor

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// programs returns the ids of all the jobs' processes, in order, but not that of an interpreter that was started ahead.
func (s *supervisor) programs() []int {
	s.mu.Lock()
	warm := s.primed
	s.mu.Unlock()
	defer s.disk.acquire()()
	pids, _ := members(func(jobID uint64) bool { return anyJob(jobID) && (warm == nil || !warm.job.owns(jobID)) })
	slices.Sort(pids)
	return slices.Compact(pids)
}

// describeProcess returns false if the process has gone.
func (d disk) describeProcess(pid int) (wire.Process, bool) {
	defer d.acquire()()
	uid, _ := realIDs(pid)
	command := strings.TrimRight(readProc(pid, "cmdline"), "\x00")
	stat, ok := parseStat(readProc(pid, "stat"))
	command = strings.ReplaceAll(cmp.Or(command, "["+stat.name+"]"), "\x00", " ")
	return wire.Process{
		PID: int64(pid), ParentPID: stat.parent, UID: uid, State: stat.state, Command: command[:min(len(command), wire.MaxCommand)],
		CPUMicros: stat.cpu.Microseconds(), ResidentBytes: stat.residentPages * int64(os.Getpagesize()),
	}, ok
}

func (s *supervisor) listProcesses(stream *wire.Stream) error {
	for _, pid := range s.programs() {
		if process, ok := s.disk.describeProcess(pid); ok {
			if err := stream.Queue(wire.KindProcess, wire.Encode(&process)); err != nil {
				return err
			}
		}
	}
	return stream.Queue(wire.KindOK, nil)
}

// stats adds up the processes' resident memory where the container cannot see its cgroup.
func (s *supervisor) stats(stream *wire.Stream) error {
	pids := s.programs()
	stats := wire.Stats{Processes: int64(len(pids))}
	release := s.disk.acquire()
	stats.CPUMicros, stats.MemoryBytes = s.cgroup.cpu.read()/1000, s.cgroup.memory.read()
	if stats.MemoryBytes == 0 {
		for _, pid := range append(pids, os.Getpid()) {
			stat, _ := parseStat(readProc(pid, "stat"))
			stats.MemoryBytes += stat.residentPages * int64(os.Getpagesize())
		}
	}
	release()
	return stream.Queue(wire.KindOK, wire.Encode(&stats))
}
