package admission

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// undoTimeout bounds the removal of what a failed upload has written.
const undoTimeout = time.Minute

// stagedPut writes many entries so that a failure leaves the sandbox as it was. What is new is written in place,
// and removed again. What replaces a file waits under another name until all the rest is there.
type stagedPut struct {
	sandbox runner.Sandbox
	// isNew says, for each path that was looked at, whether this upload makes it, and isFolder whether a folder was there.
	isNew, isFolder map[string]bool
	// written is in the order of writing, and staged maps a path to the one at which its new content waits.
	written []string
	staged  map[string]string
}

func newStagedPut(sandbox runner.Sandbox) *stagedPut {
	return &stagedPut{sandbox: sandbox, isNew: map[string]bool{"/": false}, isFolder: map[string]bool{}, staged: map[string]string{}}
}

// look notes a path and its parents as new, if they do not exist.
func (s *stagedPut) look(ctx context.Context, name string) (err error) {
	if _, seen := s.isNew[name]; seen {
		return nil
	}
	if err := s.look(ctx, path.Dir(name)); err != nil {
		return err
	}
	if err = fs.ErrNotExist; !s.isNew[path.Dir(name)] {
		var found runner.Entry
		found, err = s.sandbox.Stat(ctx, name)
		s.isFolder[name] = found.Mode.IsDir()
	}
	if s.isNew[name] = errors.Is(err, fs.ErrNotExist); s.isNew[name] {
		s.written, err = append(s.written, name), nil
	}
	return err
}

func (s *stagedPut) put(ctx context.Context, entry runner.Entry, content io.Reader) error {
	if err := s.look(ctx, entry.Path); err != nil {
		return err
	}
	if waiting, ok := s.staged[entry.HardLink]; ok {
		entry.HardLink = waiting
	}
	if name := entry.Path; !s.isNew[name] && !entry.Mode.IsDir() {
		if s.isFolder[name] {
			return runner.ErrFileType
		}
		if s.staged[name] == "" {
			s.staged[name] = path.Join(path.Dir(name), stagingPrefix+strings.ToLower(rand.Text()))
			s.written = append(s.written, s.staged[name])
		}
		entry.Path = s.staged[name]
	}
	return s.sandbox.Put(ctx, entry, content)
}

// finish puts the staged files in place, or after a failure removes what was written.
func (s *stagedPut) finish(ctx context.Context, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	for name, waiting := range s.staged {
		if failure == nil {
			failure = s.sandbox.Move(ctx, waiting, name)
		}
	}
	if failure != nil {
		for _, name := range slices.Backward(s.written) {
			_ = s.sandbox.Remove(ctx, name) // it may never have been made, or a program has put something in it
		}
	}
	return failure
}
