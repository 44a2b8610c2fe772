// Package runner describes a sandbox and the back ends that start one.
//
// A [Spec] is plain data, and its JSON form is what Rego sees. It holds no
// secrets: the values of variables and the bytes of files travel beside it, in
// [IO], and a back end uses only those that the Spec names.
package runner

// Workspace is the working folder of a program, where its files are placed.
const Workspace = "/workspace"

// The isolation tiers, weakest first.
const (
	IsolationContainer = "container"
	IsolationGVisor    = "gvisor"
	IsolationMicroVM   = "microvm"
)

// Spec is everything that policy decided on, with every default filled in.
type Spec struct {
	Container Container `json:"container"`
	Program   Program   `json:"program"`
}

// Container is all that the engine sees. Two equal values are interchangeable,
// which makes it the key of the warm pool.
type Container struct {
	Isolation string `json:"isolation"`
	Hostname  string `json:"hostname"`
	Network   string `json:"network"`
	// User is "uid:gid". Any other spelling is kept as it came, for policy to refuse.
	User            string `json:"user"`
	ReadOnly        bool   `json:"read_only"`
	Privileged      bool   `json:"privileged"`
	NoNewPrivileges bool   `json:"no_new_privileges"`
	// Seccomp is "default", "unconfined" or "custom".
	Seccomp string `json:"seccomp"`
	// CapAdd and CapDrop are upper case, without the CAP_ prefix.
	CapAdd     []string   `json:"cap_add"`
	CapDrop    []string   `json:"cap_drop"`
	Namespaces Namespaces `json:"namespaces"`
	Devices    []string   `json:"devices"`
	Mounts     []Mount    `json:"mounts"`
	Tmpfs      []Tmpfs    `json:"tmpfs"`
	// ShmBytes is the size of the private /dev/shm, which is noexec and counts against the memory limit.
	ShmBytes int64           `json:"shm_bytes"`
	Limits   ContainerLimits `json:"limits"`
	Overhead Overhead        `json:"overhead"`
	// VM is set if the back end boots a virtual machine for the container. HeldByVM then
	// names the restrictions that only that machine's kernel enforces, and not the host's.
	VM       *VM      `json:"vm,omitempty"`
	HeldByVM []string `json:"held_by_vm,omitempty"`
	// Unsupported names options that the caller set and that no back end
	// implements. A container that has any never starts.
	Unsupported []string `json:"unsupported"`
	// Unenforced names the restrictions in this value that the back end cannot enforce.
	Unenforced []string `json:"unenforced,omitempty"`
	// Refused has the reasons for which the back end would not start this container, whatever policy said.
	Refused []string `json:"refused,omitempty"`
}

// Namespaces holds the mode of each namespace: "private", "host" or
// "container:NAME", and for IPC also "none". User is the back end's
// [Facts.UserNamespace] unless the caller set it.
type Namespaces struct {
	PID    string `json:"pid"`
	IPC    string `json:"ipc"`
	UTS    string `json:"uts"`
	User   string `json:"user"`
	Cgroup string `json:"cgroup"`
}

// Mount makes something outside the container visible inside it.
type Mount struct {
	// Type is "bind", or "volume" with no source; see [Mount.Anonymous]. Other types are kept for policy to refuse.
	Type string `json:"type"`
	// Source is a host path, with its symbolic links resolved.
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only"`
	// Kind is what Source was at the decision: "folder", "file", "other" or "missing".
	Kind string `json:"kind"`
	// Cache names the operator's package cache that this mount provides.
	Cache string `json:"cache,omitempty"`
}

// Anonymous reports whether the mount is a volume with no name. In a container that has
// a disk, that is an ordinary folder on the disk, and a back end mounts nothing for it.
func (m Mount) Anonymous() bool { return m.Type == "volume" && m.Source == "" && !m.ReadOnly }

// Tmpfs is a writable folder in memory. The flags are off unless asked for.
type Tmpfs struct {
	Target    string `json:"target"`
	SizeBytes int64  `json:"size_bytes"`
	Exec      bool   `json:"exec"`
	SUID      bool   `json:"suid"`
	Dev       bool   `json:"dev"`
}

// ContainerLimits are enforced by the kernel for the container as a whole.
type ContainerLimits struct {
	MemoryBytes int64 `json:"memory_bytes"`
	// SwapBytes is swap on top of the memory; negative means unlimited.
	SwapBytes  int64 `json:"swap_bytes"`
	Millicores int64 `json:"millicores"`
	PIDs       int64 `json:"pids"`
	// DiskBytes is the size of the disk that takes the writes to the root file system. 0 means that there is no disk.
	DiskBytes int64 `json:"disk_bytes"`
}

// Overhead is what the guest and the runtime need for themselves, on top of the limits.
type Overhead struct {
	MemoryBytes int64 `json:"memory_bytes"`
	PIDs        int64 `json:"pids"`
}

// Program is what runs in a container. It reaches the guest and never the engine.
type Program struct {
	// Language is set when the caller sent code, and empty for a command.
	Language string `json:"language"`
	// Script is the absolute path at which the code is stored while the program runs.
	Script      string   `json:"script"`
	ScriptBytes int64    `json:"script_bytes"`
	Args        []string `json:"args"`
	WorkDir     string   `json:"workdir"`
	// User is USER or USER:GROUP, each a number or a name in the container's own files. It is set only in a container
	// whose root may change its user. An empty HOME is then replaced by that user's home.
	User string `json:"user,omitempty"`
	// Cell says that the code runs in the sandbox's lasting Python interpreter, which Args start. Script is then empty.
	Cell bool `json:"cell,omitempty"`
	// Context names another lasting interpreter for a cell. Each cell there has its own Env, and reports its value and its
	// exception as displays; see [DisplayRole]. With EndContext the cell has no code, and that interpreter is ended.
	Context    string `json:"context,omitempty"`
	EndContext bool   `json:"end_context,omitempty"`
	// Env holds the sorted names of all the program's variables.
	Env        []string `json:"env"`
	Files      []File   `json:"files"`
	StdinBytes int64    `json:"stdin_bytes"`
	// StdinStreamed says that standard input arrives while the program runs. StdinBytes is then its upper bound.
	StdinStreamed bool `json:"stdin_streamed"`
	// Collect holds patterns, relative to the workspace, of files to return.
	Collect []string `json:"collect"`
	TTY     bool     `json:"tty"`
	// Egress holds the "host:port" pairs that the program may ask the gateway to reach.
	Egress []string `json:"egress"`
	// Secrets names the secrets for which the program has a placeholder.
	Secrets []string `json:"secrets,omitempty"`
	// Ports holds the TCP ports, on the container's loopback, to which its owner may connect.
	Ports []int `json:"ports,omitempty"`
	// Preload holds the Python modules that a warm container imports before its program is known.
	Preload []string      `json:"preload,omitempty"`
	Limits  ProgramLimits `json:"limits"`
}

// File is a file placed in the container before the program starts.
type File struct {
	// Path is clean. It is relative to the workspace if it lies there, and otherwise absolute.
	Path      string `json:"path"`
	SizeBytes int64  `json:"size_bytes"`
	// Mode has the permission bits. If it is 0, a new file gets 0644 and a replaced one keeps its own.
	Mode int64 `json:"mode,omitempty"`
}

// ProgramLimits are enforced by the gateway and the guest.
type ProgramLimits struct {
	CPUTimeMS int64 `json:"cpu_time_ms"`
	TimeoutMS int64 `json:"timeout_ms"`
	OpenFiles int64 `json:"open_files"`
	// OutputBytes caps stdout and stderr, each.
	OutputBytes int64 `json:"output_bytes"`
	// CutOutput says that the program goes on past OutputBytes. The writers in [IO] then get all its output, and must cut it.
	CutOutput bool `json:"cut_output,omitempty"`
	// CollectBytes caps the collected files, together.
	CollectBytes int64 `json:"collect_bytes"`
	// TransferBytes caps one upload or download.
	TransferBytes int64 `json:"transfer_bytes"`
	// TTLMS and IdleMS bound the life of a long-lived sandbox.
	TTLMS  int64 `json:"ttl_ms"`
	IdleMS int64 `json:"idle_ms"`
}
