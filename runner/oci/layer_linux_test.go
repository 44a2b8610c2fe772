//go:build oci

package oci_test

import (
	"os"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

func TestAContainerLooksLikeAnOrdinaryMachine(t *testing.T) {
	const source = `
import concurrent.futures, grp, os, pwd, socket
shm = os.statvfs("/dev/shm")
print(pwd.getpwuid(os.getuid()).pw_dir, grp.getgrgid(os.getgid()).gr_name, socket.gethostbyname(socket.gethostname()), os.cpu_count(),
    shm.f_blocks * shm.f_frsize, bool(shm.f_flag & os.ST_NOEXEC), *concurrent.futures.ProcessPoolExecutor(2).map(len, ["a", "bb"]))`
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		const want = "/tmp sandbox 127.0.0.1 1 2097152 True 1 2"
		sandbox := r.start(func(l *runner.Launch) { l.Container.User, l.Container.ShmBytes = "65534:4321", 2<<20 })
		if got := enginetest.Output(t, sandbox, enginetest.Python(source)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestTheLauncherFollowsNoLinkInAnImage(t *testing.T) {
	r, outside := newRig(t, "crun", launcher.Config{}), t.TempDir()
	check(t, os.WriteFile(outside+"/passwd", []byte("canary:x:0:0::/:/bin/sh\n"), 0o644))
	linked := busybox(t, map[string]string{"etc/passwd": outside + "/passwd", "etc/hosts": outside + "/hosts", "tmp": outside, "data": outside})
	sandbox := r.start(using(linked), workspace(16, nil), func(l *runner.Launch) {
		l.Container.User, l.Container.Mounts = "5:5", []runner.Mount{{Type: "volume", Target: "/data/volume"}}
	})
	wantOutput(t, sandbox, "test -L /etc/passwd -a -L /tmp -a ! -L /etc/hosts && read line </etc/group && echo $line", "sandbox:x:5:")
	if entries := must(os.ReadDir(outside)); len(entries) != 1 || must(os.Stat(outside)).Mode()&os.ModeSticky != 0 {
		t.Errorf("the host's folder has %v", entries)
	}
}
