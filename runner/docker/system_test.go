package docker_test

import (
	"testing"

	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

const lookAtSystem = `python3 -I -c '
import grp, os, pwd, socket
user = pwd.getpwuid(os.getuid())
print(user.pw_name, user.pw_dir, grp.getgrgid(os.getgid()).gr_name, socket.gethostbyname(socket.gethostname()), os.cpu_count())'
cat /etc/hostname; touch /dev/shm/x /tmp/x /workspace/x; echo $(($(stat -fc %b*%S /dev/shm)))`

func TestAContainerLooksLikeAnOrdinaryMachine(t *testing.T) {
	t.Parallel()
	for _, tier := range enginetest.Tiers() {
		for _, noShortcut := range []bool{false, true} {
			r, launch := newRig(t, docker.Options{PlainNetworkNone: noShortcut}), enginetest.Launch(t, tier)
			launch.Container.User, launch.Container.Hostname, launch.Container.ShmBytes = "1234:4321", "box.test", 1<<20
			sandbox := enginetest.StartOn(t, r, launch)
			// Closing removes the volume, as when other callers have pushed it out of the cache.
			if must(0, r.Close()); len(r.volumes()) > 0 {
				t.Error("the volume is left")
			}
			wantShell(t, sandbox, lookAtSystem, "sandbox /tmp sandbox 127.0.0.1 1\nbox.test\n1048576")
			wantShell(t, enginetest.StartOn(t, r, onDisk(launch, nil)), "echo '127.0.0.1 db' >>/etc/hosts; "+lookAtSystem,
				"root /root root 127.0.0.1 1\nbox.test\n1048576")
		}
	}
}

func TestVaryingTheHostNameKeepsFewVolumes(t *testing.T) {
	t.Parallel()
	r, launch := newRig(t, docker.Options{}), enginetest.Launch(t, plain)
	r.KeepSystemVolumes(1)
	for _, launch.Container.Hostname = range []string{"a", "b"} {
		enginetest.StartOn(t, r, launch)
	}
	if got := len(r.volumes()); got != 1 {
		t.Errorf("there are %d volumes", got)
	}
}
