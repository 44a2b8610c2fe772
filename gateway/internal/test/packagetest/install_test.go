//go:build package

package packagetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const module = "github.com/sallyport-dev/sallyport"

func TestGoInstall(t *testing.T) {
	t.Parallel()
	bin, cache := t.TempDir(), t.TempDir()
	user := shell{t: t, dir: t.TempDir()}
	modules := user.run("go", "env", "GOMODCACHE")
	// A stand-in for the public sources: this module from git, and its dependencies from the module cache.
	repository, commit := snapshot(t)
	shell{t: t, dir: checkout}.run("go", "mod", "download")
	t.Cleanup(func() { forget(t, modules, commit) })
	user.with(
		"GOBIN="+bin, "GOPRIVATE="+module, "GONOPROXY="+module, "GOPROXY=file://"+filepath.Join(modules, "cache", "download"), "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	).run("go", "install", module+"/cmd/sallyport@"+commit)
	must(t, os.RemoveAll(repository))
	sallyport := filepath.Join(bin, "sallyport")
	if version := user.run(sallyport, "version"); !strings.Contains(version, commit[:12]) {
		t.Errorf("the version is %q", version)
	}

	// A guest that was linked dynamically must be passed over, and init has neither the repository nor a network.
	must(t, os.Symlink("/bin/bash", filepath.Join(bin, "sallyport-guest")))
	firstRun(user.with("GOCACHE="+user.run("go", "env", "GOCACHE"), "XDG_CACHE_HOME="+cache, "GOPROXY=off", "CGO_ENABLED=1"), sallyport)
	wantStatic(t, only(t, cache, "sallyport", "sallyport-guest-*"))
}

// snapshot commits the checkout, as it is now, to a new repository. The same
// files give the same commit, and so the same entries in the build cache.
func snapshot(t *testing.T) (repository, commit string) {
	repository = t.TempDir()
	git := shell{t: t, dir: checkout}.with("GIT_DIR="+repository, "GIT_CONFIG_GLOBAL=/dev/null")
	for _, role := range []string{"AUTHOR", "COMMITTER"} {
		git = git.with("GIT_"+role+"_NAME=test", "GIT_"+role+"_EMAIL=test@example.com", "GIT_"+role+"_DATE=2000-01-01T00:00:00Z")
	}
	git.run("git", "init", "--quiet", "--bare")
	git = git.with("GIT_WORK_TREE=.")
	git.run("git", "add", "--all")
	git.run("git", "commit", "--quiet", "--message", "Snapshot")
	return repository, git.run("git", "rev-parse", "HEAD")
}

// forget takes the snapshot out of the module cache, which is shared so that no dependency is compiled again.
func forget(t *testing.T, modules, commit string) {
	var made []string
	for _, pattern := range []string{module + "@*" + commit[:12], "cache/download/" + module + "/@v/*" + commit[:12] + ".*"} {
		found, _ := filepath.Glob(filepath.Join(modules, pattern))
		made = append(made, found...)
	}
	clones, _ := filepath.Glob(filepath.Join(modules, "cache", "vcs", "*.info"))
	for _, info := range clones {
		if origin, err := os.ReadFile(info); err == nil && strings.HasSuffix(strings.TrimSpace(string(origin)), "https://"+module) {
			made = append(made, info, strings.TrimSuffix(info, ".info"))
		}
	}
	for _, path := range made {
		must(t, filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) }))
		must(t, os.RemoveAll(path))
	}
	list := filepath.Join(modules, "cache", "download", module, "@v", "list")
	if versions, err := os.ReadFile(list); err == nil {
		var kept []byte
		for line := range strings.Lines(string(versions)) {
			if !strings.Contains(line, commit[:12]) {
				kept = append(kept, line...)
			}
		}
		must(t, os.WriteFile(list, kept, 0o644))
	}
}
