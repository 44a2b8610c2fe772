//go:build linux

package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/store"
)

// How long a machine may take to be ready. A KVM that takes longer does not work, as inside some other virtual machines.
const (
	kvmBootTimeout      = 15 * time.Second
	emulatedBootTimeout = 80 * time.Second
)

// maxConsoleBytes is how much of a failed machine's console goes into the error.
const maxConsoleBytes = 2048

// vmPlan is what a machine is started with.
type vmPlan struct {
	launch runner.Launch
	boot   *bootFiles
	image  store.Lease
	// disk is nil if it has none.
	disk   *os.File
	config vminit.Config
}

// startVM returns the limits that the machine's container then has.
func (l *launcher) startVM(ctx context.Context, b *bundle, c *container, launch runner.Launch, boot *bootFiles) (_ *specs.LinuxResources, err error) {
	plan := vmPlan{launch: launch, boot: boot}
	if plan.image, err = l.store.Use(protocol.ImageOf(launch.Image)); err != nil {
		return nil, err
	}
	c.held = append(c.held, plan.image)
	layer, err := planLayer(c.name, launch.Container, plan.image.Root())
	if err != nil {
		return nil, err
	}
	if plan.config.Container, err = describeContainer(launch, layer); err != nil {
		return nil, err
	}
	var limits *specs.LinuxResources
	run := func(file *os.File) (disk.Freezer, error) {
		plan.disk = file
		if limits, err = l.bootVM(ctx, b, c, plan); c.machine == nil {
			return nil, err
		}
		return c.machine, err
	}
	if launch.Container.Limits.DiskBytes == 0 {
		_, err = run(nil)
	} else if err = l.takeDisk(ctx, c, launch, layer.own); err == nil {
		err = c.disk.Attach(run)
	}
	c.flush = err == nil && launch.Disk != nil
	return limits, err
}

// bootVM returns once the machine's init has its configuration, and has started any container.
func (l *launcher) bootVM(ctx context.Context, b *bundle, c *container, plan vmPlan) (*specs.LinuxResources, error) {
	inside := plan.launch.Container
	spec, err := l.vmmSpec(b, c, plan.launch)
	if err != nil {
		return nil, err
	}
	if err := l.runQEMU(b, c, spec, plan); err != nil {
		return nil, err
	}
	if err := l.limitFileSize(b, c, inside.Limits.DiskBytes); err != nil {
		return nil, err
	}
	timeout := emulatedBootTimeout
	if inside.VM.Accelerator == runner.AcceleratorKVM {
		timeout = kvmBootTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it was not ready after %v", timeout))
	defer cancel()
	if err := c.machine.configure(ctx, plan.config); err != nil {
		return nil, fmt.Errorf("the virtual machine did not start: %w%s", err, readConsole(c.files[protocol.FileStderr]))
	}
	limits := spec.Linux.Resources
	limits.CPU = resources(inside).CPU
	return limits, errors.Join(l.cgroups.setCPU(c.cgroup, limits.CPU), plan.boot.discard())
}

// runQEMU keeps none of the descriptors that it passes on, so that the streams end when QEMU does.
func (l *launcher) runQEMU(b *bundle, c *container, spec *specs.Spec, plan vmPlan) error {
	image, err := l.store.OpenDisk(plan.image, l.writeImageDisk)
	if err != nil {
		return err
	}
	defer image.Close()
	stdio, err := c.makePipes()
	defer closeAll(stdio)
	if err != nil {
		return err
	}
	var control *os.File
	if c.machine, control, err = newMachine(); err != nil {
		return err
	}
	defer control.Close()
	files := []*os.File{protocol.FileStdin: stdio[0], stdio[1], stdio[2],
		fdConsole: stdio[2], fdControl: control, fdKernel: plan.boot.kernel, fdInitrd: plan.boot.initrd, fdImage: image, fdDisk: plan.disk}
	if plan.disk == nil {
		files = files[:fdDisk]
	}
	return l.runSpec(b, spec, vmmContainer(plan.launch.Container), files)
}

func (l *launcher) writeImageDisk(file *os.File, root string, reserve func(bytes int64) error) error {
	size, err := disk.MeasureTree(root)
	if err == nil {
		err = reserve(size.Bytes)
	}
	if err != nil {
		return err
	}
	return l.format.WriteTree(file, root, size)
}

// readConsole returns the start of what QEMU and the kernel have printed, to append to an error.
func readConsole(console *os.File) string {
	_ = console.SetReadDeadline(time.Now().Add(100 * time.Millisecond)) // a pipe has deadlines
	text, _ := io.ReadAll(io.LimitReader(console, maxConsoleBytes))
	if len(text) == 0 {
		return ""
	}
	return fmt.Sprintf("; its console said %q", text)
}
