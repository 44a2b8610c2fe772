package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestTheModeIsAlways0600(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "log.key")
	defer syscall.Umask(syscall.Umask(0))
	for _, umask := range []int{0, 0o277} {
		syscall.Umask(umask)
		if err := errors.Join(os.WriteFile(path, []byte("old"), 0o644), os.Chmod(path, 0o644), Write(path, []byte("new"))); err != nil {
			t.Fatal(err)
		}
		info, statErr := os.Stat(path)
		content, readErr := os.ReadFile(path)
		entries, listErr := os.ReadDir(dir)
		if err := errors.Join(statErr, readErr, listErr); err != nil {
			t.Fatal(err)
		}
		if info.Mode() != 0o600 || string(content) != "new" || len(entries) != 1 {
			t.Errorf("umask %04o: got mode %v, content %q and the files %v", umask, info.Mode(), content, entries)
		}
	}
}

func TestAFailedWriteLeavesNoTemporaryFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "folder")
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	err := Write(path, []byte("secret"))
	if entries, _ := os.ReadDir(dir); err == nil || len(entries) != 1 {
		t.Errorf("got %v and the files %v", err, entries)
	}
}
