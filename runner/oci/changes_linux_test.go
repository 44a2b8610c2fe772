//go:build oci

package oci_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

// changes returns a disk's changes by path, and checks that each added folder comes before what it holds.
func (r *rig) changes(disk string) (map[string]runner.Change, error) {
	found, parents := map[string]runner.Change{}, map[string]bool{}
	err := r.Changes(r.t.Context(), disk, func(c runner.Change) error {
		if parents[c.Path] {
			r.t.Errorf("%q came after what it holds", c.Path)
		}
		name := c.Path
		c.Path, parents[path.Dir(name)] = "", true
		found[name] = c
		return nil
	})
	return found, err
}

func file(kind, content string) runner.Change {
	return runner.Change{Kind: kind, Type: runner.TypeFile, Mode: 0o644, SizeBytes: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
}

func TestChangesAreWhatDiffersFromTheImage(t *testing.T) {
	const added, changed = runner.ChangeAdded, runner.ChangeChanged
	deleted := runner.Change{Kind: runner.ChangeDeleted}
	folder := func(kind string, mode int64) runner.Change {
		return runner.Change{Kind: kind, Type: runner.TypeFolder, Mode: mode}
	}
	want := map[string]runner.Change{
		"/workspace/new": file(added, "new\n"), "/tmp/d": folder(added, 0o755), "/tmp/d/\xff\n.": file(added, ""), "/volume/data/f": file(added, ""),
		"/workspace/link":   {Kind: added, Type: runner.TypeLink, Mode: 0o777, Link: "/etc/\xfe"},
		"/workspace/sparse": {Kind: added, Type: runner.TypeFile, Mode: 0o644, SizeBytes: 1 << 40},
		"/etc/hostname":     file(changed, "another\n"), "/etc/resolv.conf": deleted, "/opt": folder(changed, 0o700), "/usr/bin/date": deleted,
		"/mnt": file(changed, ""), "/etc/issue": folder(changed, 0o755), "/etc/issue/f": file(added, ""), "/etc/apt": deleted,
		// The folder was made anew, and one of its files is as it was.
		"/etc/skel/.bashrc": deleted, "/etc/skel/.bash_logout": deleted,
	}
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		sandbox := r.start(workspace(64, &runner.Disk{ID: "a"}), func(l *runner.Launch) {
			l.Container.Mounts = []runner.Mount{{Type: "volume", Target: "/volume/data"}}
			l.Container.Tmpfs, l.Container.ShmBytes = []runner.Tmpfs{{Target: "/in/memory", SizeBytes: 1 << 20}}, 1<<20
		})
		if diff := cmp.Diff(map[string]runner.Change{}, must(r.changes("a"))); diff != "" {
			t.Errorf("a new disk: %s", diff)
		}
		shell(t, sandbox, `set -e; umask 022; echo new >new; rm -rf /tmp/.s*; mkdir /tmp/d; touch "$(printf '/tmp/d/\377\n.')" /volume/data/f /in/memory/f
ln -s "$(printf '/etc/\376')" link; truncate -s 1T sparse; echo another >/etc/hostname; chmod 700 /opt; touch /etc/hosts /etc/passwd /usr/bin/env
cp -p /etc/skel/.profile .; rm -r /etc/resolv.conf /usr/bin/date /mnt /etc/issue /etc/apt /etc/skel
mkdir /etc/issue /etc/skel; touch /mnt /etc/issue/f; mv .profile /etc/skel`)
		if diff := cmp.Diff(want, must(r.changes("a"))); diff != "" {
			t.Errorf("in use: %s", diff)
		}
		check(t, sandbox.Close())
		r.wantNoLoops()
		if diff := cmp.Diff(want, must(r.changes("a"))); diff != "" {
			t.Errorf("not in use: %s", diff)
		}
	})
}

func TestChangesWithstandAwkwardTrees(t *testing.T) {
	r := newRig(t, "crun", launcher.Config{})
	sandbox := r.start(workspace(32, &runner.Disk{ID: "a"}))
	nest := func(name string, depth int) {
		enginetest.Output(t, sandbox, enginetest.Python(fmt.Sprintf("import os\nfor _ in range(%d): os.mkdir(%q); os.chdir(%[2]q)\nopen('f', 'w')", depth, name)))
	}
	long := strings.Repeat("n", 255)
	nest(long, 40)
	shell(t, sandbox, "mkfifo fifo; truncate -s 20M one; ln one two")
	found := must(r.changes("a"))
	if found["/workspace"+strings.Repeat("/"+long, 40)+"/f"].SHA256 == "" || found["/workspace/fifo"].Type != runner.TypeOther ||
		(found["/workspace/one"].SHA256 == "") == (found["/workspace/two"].SHA256 == "") {
		t.Errorf("of %d changes: %v, %v, %v", len(found), found["/workspace/fifo"], found["/workspace/one"], found["/workspace/two"])
	}

	// One name is by turns a folder, a FIFO, a file and a link to a folder that the host has too.
	shell(t, sandbox, `rm -r one two n*; python3 -c '
import os
os.mkdir("a"); os.mkfifo("b"); open("c", "w").write("c"); os.symlink("/etc", "d")
while True:
    for name in "abcd": os.rename(name, "x"); os.rename("x", name); os.mkdir("y"); os.rmdir("y")' >/dev/null 2>&1 &
until test -L d; do :; done`)
	for range 200 {
		for name, change := range must(r.changes("a")) {
			if path.Dir(name) != runner.Workspace || change.SizeBytes > 1 {
				t.Fatalf("%s: %+v", name, change)
			}
		}
	}

	nest("deep", 600)
	found, err := r.changes("a")
	if wantError(t, err, nil, "more than 512 deep"); len(found) < 512 || found["/workspace/fifo"].Kind == "" {
		t.Errorf("the rest was not listed: %d changes", len(found))
	}
	stop := errors.New("enough")
	wantError(t, r.Changes(t.Context(), "a", func(runner.Change) error { return stop }), stop, "")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantError(t, r.Changes(ctx, "a", func(runner.Change) error { cancel(); return nil }), context.Canceled, "")
	check(t, sandbox.Close())
	r.wantNoLoops()
}
