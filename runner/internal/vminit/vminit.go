// Package vminit is the first process of a sandbox's virtual machine, and what the launcher says to it.
//
// It does in the machine what a runtime does on the host: it makes the container, and starts the supervisor in it.
// Then it stays outside that container, to freeze the disk and to stop the machine when the launcher asks.
// The two talk in lines of JSON on a port of their own. The launcher relies on none of this for the safety of the host.
package vminit

// Version changes with every change to the messages. The initial disk outlasts an upgrade, so the two sides may differ.
const Version = 1

// The arguments that select this package in the guest's program: one for the machine's init, and one for its child.
const (
	Flag          = "--vm"
	ContainerFlag = "--vm-container"
)

// FlushFlag follows the supervisor's other arguments if the machine has a kept disk.
const FlushFlag = "--flush"

// What the initial disk holds. The modules are loaded in the order of their names.
const (
	InitPath   = "/init"
	ModulesDir = "/modules"
)

// The numbers of the virtio-serial ports, and the serial numbers of the disks.
const (
	StreamPort  = 1
	ControlPort = 2
	ImageSerial = "image"
	DiskSerial  = "disk"
)
