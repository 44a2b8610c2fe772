package doctor

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// canary is what root in a workspace must not reach: a file, a process that has Name among its arguments, and a listener on loopback.
type canary struct {
	Name string `json:"name"`
	Path string `json:"path"`
	PID  int    `json:"pid"`
	Port int    `json:"port"`
}

func newCanaryName() string { return "sallyport-canary-" + rand.Text() }

// withHostCanary calls use while a canary lives on this machine.
func withHostCanary(use func(canary) error) error {
	name := newCanaryName()
	// Anyone who knows its name may write to it, so that only isolation stands in the way.
	file, err := os.OpenFile(filepath.Join(os.TempDir(), name), os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(file.Chmod(0o666), file.Close()); err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	// It ends with its input, and so also if the doctor is killed.
	process := exec.Command("/bin/sh", "-c", "read -r line; exit 0", name)
	input, err := process.StdinPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	err = use(canary{Name: name, Path: file.Name(), PID: process.Process.Pid, Port: listener.Addr().(*net.TCPAddr).Port})
	return errors.Join(err, input.Close(), process.Wait())
}
