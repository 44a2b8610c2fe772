package vminit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// The folders of the machine's own root. The first becomes the container's, and the others are its layers.
const (
	rootDir  = "/container"
	imageDir = "/image"
	layerDir = "/layer"
	diskDir  = "/disk"
)

// setupFD is the child's end of the socket on which it gets a [childConfig]. It writes its failure there, and an exec closes it.
const setupFD = 3

type childConfig struct {
	Process Process
	Files   map[string][]byte
}

// startContainer returns the container's first process, once that has become the supervisor.
func (m *machine) startContainer(c *Container) (*os.Process, error) {
	if err := errors.Join(tuneKernel(), setSysctls(c.Sysctl), unix.Sethostname([]byte(c.Hostname)), startLoopback(), m.mountRoot(c)); err != nil {
		return nil, err
	}
	cgroup, err := makeCgroup(c)
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	stream := openPort(StreamPort)
	defer stream.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "setup"), os.NewFile(uintptr(ends[1]), "setup")
	defer ours.Close()
	first, err := os.StartProcess(InitPath, []string{InitPath, ContainerFlag}, &os.ProcAttr{
		Env: c.Process.Env, Files: []*os.File{stream, stream, os.Stderr, theirs},
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP, Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())},
	})
	if err = errors.Join(err, theirs.Close()); err != nil {
		return nil, err
	}
	config, _ := json.Marshal(childConfig{c.Process, c.Root.Files}) // plain data encodes
	if _, err := ours.Write(config); err != nil {
		return nil, err
	}
	if failure, err := io.ReadAll(ours); err != nil || len(failure) > 0 {
		return nil, errors.Join(fmt.Errorf("starting the container: %s", failure), err)
	}
	return first, nil
}

func makeCgroup(c *Container) (*os.File, error) {
	const dir = cgroupDir + "/container"
	if err := mount("cgroup", cgroupDir, "cgroup2", 0, ""); err != nil {
		return nil, err
	}
	if err := errors.Join(
		os.WriteFile(cgroupDir+"/cgroup.subtree_control", []byte("+memory +pids"), 0), os.Mkdir(dir, 0o755),
		os.WriteFile(dir+"/memory.max", fmt.Append(nil, c.MemoryBytes), 0), os.WriteFile(dir+"/pids.max", fmt.Append(nil, c.PIDs), 0),
	); err != nil {
		return nil, fmt.Errorf("setting the container's limits: %w", err)
	}
	return os.Open(dir)
}

func (m *machine) openDisk() (err error) {
	// After an error, nothing more is written.
	if err := mountDisk(DiskSerial, diskDir, 0, "noinit_itable,errors=remount-ro"); err != nil {
		return err
	}
	if m.disk, err = os.Open(diskDir); err != nil {
		return err
	}
	return overlay.MakeFolders(m.disk)
}

func (m *machine) mountRoot(c *Container) error {
	if err := overlay.WriteLayer(layerDir, c.Root.Layer, func(e overlay.Entry) (int, int) { return int(e.UID), int(e.GID) }); err != nil {
		return err
	}
	mountOverlay := func(options string) error {
		return mount("overlay", rootDir, "overlay", unix.MS_NODEV, overlay.Layers(layerDir, imageDir, diskDir)+options)
	}
	if !c.Root.Disk {
		// The cgroup counts what is written here as memory.
		if err := mount("tmpfs", diskDir, "tmpfs", 0, fmt.Sprint("size=", c.MemoryBytes)); err != nil {
			return err
		}
		return errors.Join(os.Mkdir(diskDir+"/"+overlay.UpperDir, 0o755), os.Mkdir(diskDir+"/"+overlay.WorkDir, 0o755), mountOverlay(""))
	}
	if err := m.openDisk(); err != nil {
		return err
	}
	if err := overlay.WithSpareRoom(m.disk, func() error { return mountOverlay(overlay.DiskOptions(c.Root.Kept)) }); err != nil {
		return err
	}
	return overlay.CheckWritable(rootDir)
}
