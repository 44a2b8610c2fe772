package vminit

import (
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// Config is the launcher's answer to the first [Reply]. It has either a Container or a Comparison.
type Config struct {
	Now time.Time
	// Seed is mixed into the kernel's randomness.
	Seed       []byte
	Container  *Container  `json:",omitempty"`
	Comparison *Comparison `json:",omitempty"`
}

// Container is answered by one [Reply], once the supervisor has started.
type Container struct {
	Root    Root
	Process Process
	// MemoryBytes and PIDs are the limits of its cgroup.
	MemoryBytes, PIDs int64
	Hostname          string
	Sysctl            map[string]string
}

// Root is the container's root file system.
type Root struct {
	Layer []overlay.File
	// Files are written into the finished root, because their paths lead through links.
	Files map[string][]byte
	// Disk says that the writes go to the second disk, and Kept that this outlives the machine.
	Disk, Kept bool
}

// Process is the container's first one, and its view of the files.
type Process struct {
	Args, Env []string
	UID, GID  uint32
	// Capabilities is the bounding set, with a bit for each.
	Capabilities    uint64
	NoNewPrivileges bool
	// Seccomp is a filter as the kernel takes it, or empty.
	Seccomp                    []byte
	ReadOnly                   bool
	Mounts                     []Mount
	MaskedPaths, ReadOnlyPaths []string
}

// Mount is a file system that needs no source.
type Mount struct {
	Target, Type string
	Options      []string
}

// Comparison asks for the changes on the second disk. Each comes in a [Reply], and one with none ends the list.
type Comparison struct {
	Layer     map[string]overlay.Entry
	SizeBytes int64
}

// The actions of a [Request]. Only a freeze is answered.
const (
	ActionFreeze = "freeze"
	ActionThaw   = "thaw"
	// ActionStop ends the container, writes its disk out and stops the machine.
	ActionStop = "stop"
)

// Request is what the launcher may ask while the container runs.
type Request struct {
	ID     int
	Action string
}

// Reply is any line from the machine. The first has only a Version.
type Reply struct {
	Version int `json:",omitempty"`
	// ID is that of the request that it answers.
	ID     int                `json:",omitempty"`
	Error  string             `json:",omitempty"`
	Change *runner.JSONChange `json:",omitempty"`
	// TooDeep stands for [overlay.ErrTooDeep].
	TooDeep bool `json:",omitempty"`
}
