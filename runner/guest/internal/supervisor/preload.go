//go:build linux && (amd64 || arm64)

package supervisor

import (
	_ "embed"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

//go:embed preload.py
var preloadSource []byte

const sharedMemory = "/dev/shm"

// What a starting interpreter reports, a byte at a time.
const (
	reportImporting = '.'
	reportMissing   = 'M'
	reportRaised    = 'R'
	reportReady     = '!'
)

// awaitReady follows an interpreter's reports until it waits for a program, or has failed.
func (warm *interpreter) awaitReady(reports *pipe) wire.Primed {
	var result wire.Primed
	for report := make([]byte, 1); ; {
		_, err := reports.Read(report)
		switch {
		case err == nil && report[0] == reportImporting:
			result.Begun++
			continue
		case err == nil && report[0] == reportMissing:
			result.Fault = wire.PreloadMissing
		case err == nil && report[0] == reportRaised:
			result.Fault = wire.PreloadRaised
		case result.Begun == 0 && (err != nil || report[0] != reportReady):
			result.Fault = wire.PreloadNoInterpreter
		case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
			result.Fault = wire.PreloadDied
		case result.Begun > 0 && warm.stdio.out.readNow(report)+warm.stdio.err.readNow(report) > 0:
			// To drop the output, or to put it ahead of the program's, would both differ from a cold run.
			result.Fault = wire.PreloadPrinted
		case err != nil:
			result.Fault = wire.PreloadTimedOut
		}
		return result
	}
}

// beforeChange ends the waiting interpreter, since the file might be one that it reads as it starts. It reads none in /dev/shm.
// One with modules is too costly to lose to every upload, and looks through the workspace itself when its program arrives.
func (s *supervisor) beforeChange(entry *wire.Entry) {
	// A later put could leave the folder by a symbolic link.
	isLink := entry.Link != "" || fs.FileMode(entry.Mode).Type() == fs.ModeSymlink
	s.mu.Lock()
	warm := s.primed
	s.mu.Unlock()
	switch {
	case isLink:
	case strings.HasPrefix(entry.Path, sharedMemory+"/") && (warm == nil || !mentions(startupEnv(warm.env), sharedMemory)):
		return
	case strings.HasPrefix(entry.Path+"/", runner.Workspace+"/") && warm != nil && warm.preloaded && !warm.readsWorkspace():
		return
	}
	s.discardPrimed()
}

// readsWorkspace reports whether a variable may have led its start-up into the workspace.
func (warm *interpreter) readsWorkspace() bool { return mentions(warm.env, runner.Workspace) }

func mentions(env []string, folder string) bool {
	return slices.ContainsFunc(env, func(entry string) bool { return strings.Contains(entry, folder) })
}
