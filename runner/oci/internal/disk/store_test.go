//go:build oci && linux

package disk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) *Store {
	program, err := FindProgram()
	check(t, err)
	s, err := Open(t.TempDir(), Formatter{Program: program, Run: func(args, env []string, file *os.File) error {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env, cmd.ExtraFiles = env, []*os.File{file}
		return cmd.Run()
	}})
	check(t, err)
	return s
}

func create(t *testing.T, s *Store, owner Owner, id string, size int64) *Lease {
	t.Helper()
	lease, err := s.Create(owner, id, Record{SizeBytes: size})
	check(t, err)
	check(t, lease.Synced())
	return lease
}

func TestAUserIsPromisedNoMoreThanTheHostHas(t *testing.T) {
	s, user := newStore(t), Owner{UID: 1000, Gateway: "g"}
	room, err := s.Room(user)
	check(t, err)
	first := create(t, s, user, "a", room/3*2)
	_, errKept := s.Create(Owner{UID: 1000, Gateway: "other"}, "b", Record{SizeBytes: room / 3 * 2})
	_, errTemporary := s.Temporary(user, Record{SizeBytes: room / 3 * 2})
	for _, err := range []error{errKept, errTemporary} {
		if err == nil || !strings.Contains(err.Error(), "has room for") {
			t.Errorf("a second disk: %v", err)
		}
	}
	check(t, first.Close())
	enginetest.Eventually(t, "the room is free again", func() bool { return s.Promised() == 0 })
	second, err := s.Temporary(user, Record{SizeBytes: room / 3 * 2})
	check(t, err)
	defer second.Close()
	if _, err := s.Resume(t.Context(), user, "a", Record{SizeBytes: room / 3 * 2}); err == nil || !strings.Contains(err.Error(), "has room for") {
		t.Errorf("resuming beside a second disk: %v", err)
	}
}

func TestAnotherUserCannotNameADisk(t *testing.T) {
	s, owner, other := newStore(t), Owner{UID: 1000, Gateway: "g"}, Owner{UID: 100, Gateway: "g"}
	defer create(t, s, owner, "a", 16<<20).Close()
	_, err := s.Resume(t.Context(), other, "a", Record{SizeBytes: 16 << 20})
	check(t, s.Remove(t.Context(), other, "a"))
	theirs, _ := s.List(other)
	if ours, _ := s.List(owner); !errors.Is(err, runner.ErrNoDisk) || len(theirs) != 0 || len(ours) != 1 {
		t.Errorf("resuming gave %v; the owner has %v and the other user %v", err, ours, theirs)
	}
}

// A copy of a mounted disk's file is what a power cut would leave.
func TestWhatWasSyncedOutlastsAPowerCut(t *testing.T) {
	s, owner := newStore(t), Owner{Gateway: "g"}
	lease := create(t, s, owner, "a", 16<<20)
	defer lease.Close()
	inside := func(v *volume) string { return fmt.Sprintf("/proc/self/fd/%d/%s/f", v.root.Fd(), overlay.UpperDir) }
	check(t, os.WriteFile(inside(lease.volume), []byte("synced"), 0o644))
	check(t, syncPaths(inside(lease.volume)))
	cut, err := s.path(owner, "cut")
	check(t, err)
	check(t, os.CopyFS(cut, os.DirFS(lease.volume.dir)))
	v, err := s.acquire(t.Context(), owner, "cut")
	check(t, err)
	if got, err := os.ReadFile(inside(v)); string(got) != "synced" {
		t.Errorf("got %q, %v", got, err)
	}
	s.release(v)
	if output, err := exec.Command(filepath.Join(filepath.Dir(s.format.Program), "e2fsck"), "-fn", filepath.Join(cut, dataFile)).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
