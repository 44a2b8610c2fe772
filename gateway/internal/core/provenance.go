package core

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const gitTimeout = 2 * time.Second

// provenance is what the file system tells of where a folder's files came from. Whoever can write there can shape it.
type provenance struct {
	// Owners are the users who own the files.
	Owners []string `json:"owners,omitempty"`
	// Commit is the one that is checked out, if git tracks the folder. The files may have been edited since.
	Commit string `json:"git_commit,omitempty"`
}

func provenanceOf(ctx context.Context, dir string) (p provenance) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return p
	}
	owners := map[uint32]bool{}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // what cannot be read is not known
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			owners[info.Sys().(*syscall.Stat_t).Uid] = true
		}
		return nil
	})
	for uid := range owners {
		name := strconv.FormatUint(uint64(uid), 10)
		if known, err := user.LookupId(name); err == nil {
			name = known.Username
		}
		p.Owners = append(p.Owners, name)
	}
	slices.Sort(p.Owners)
	p.Commit = checkedOut(ctx, dir)
	return p
}

// checkedOut only resolves names, and may fetch nothing, so git runs no program that the repository's own settings name.
func checkedOut(ctx context.Context, dir string) string {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "rev-parse", "HEAD", "HEAD:./")
	git.Dir, git.Env = dir, []string{"GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1"}
	out, err := git.Output()
	if err != nil {
		return ""
	}
	commit, _, _ := strings.Cut(string(out), "\n")
	return commit
}
