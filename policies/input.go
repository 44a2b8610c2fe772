package policies

import (
	"encoding/json"

	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

// InputVersion is the version of the document that Rego sees.
const InputVersion = 1

// The actions on which policy decides.
const (
	ActionRun     = "run"
	ActionCreate  = "create"
	ActionStart   = "start"
	ActionExec    = "exec"
	ActionPut     = "put"
	ActionGet     = "get"
	ActionConnect = "connect"
	ActionPull    = "pull"
	ActionWarm    = "warm"
	// ActionForward is a connection into a sandbox, and ActionSnapshot the copying of its disk.
	ActionForward  = "forward"
	ActionSnapshot = "snapshot"
	// ActionRenew gives a sandbox another ttl, which counts from its creation.
	ActionRenew = "renew"
)

// Input is the document that Rego sees and that the log stores. It never holds the value
// of a variable. Code and files are only in Content, whose text the log leaves out.
type Input struct {
	Version int    `json:"version"`
	Action  string `json:"action"`
	// Door is "rest", "mcp", "docker", "e2b" or "internal".
	Door      string    `json:"door"`
	Principal Principal `json:"principal"`
	// Tags are the caller's own claim, with those of the sandbox.
	Tags map[string]string `json:"tags"`
	// Time is the moment of the decision, in RFC 3339 and UTC.
	Time    string  `json:"time"`
	Request Request `json:"request"`
	// Profile is the profile's name, and Spec is the request with that profile applied. Evaluation fills in both.
	Profile string        `json:"profile"`
	Spec    runner.Spec   `json:"spec"`
	Image   Image         `json:"image"`
	Command shell.Command `json:"command"`
	Usage   Usage         `json:"usage"`
	Host    Host          `json:"host"`
	// Sandbox is set when the action concerns a container that was admitted before.
	// Spec.Container is then that container, and evaluation leaves it as it is.
	Sandbox *Sandbox `json:"sandbox,omitempty"`
	// Transfer is set for put and get, and Connection for connect.
	Transfer   *Transfer   `json:"transfer,omitempty"`
	Connection *Connection `json:"connection,omitempty"`
	// HTTP is set for a connect that is one HTTP request. HostSecrets are the secrets that are for a connect's host.
	HTTP        *HTTP        `json:"http,omitempty"`
	HostSecrets []HostSecret `json:"host_secrets,omitempty"`
	// Content is nil unless a rule in force, or in shadow, refers to it.
	Content []content.Item `json:"content,omitzero"`
	// Forward is set for forward.
	Forward *Forward `json:"forward,omitempty"`
	// Snapshot is set when the container's disk began as a copy of one, for its create and for all that is done in it.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Resume is set for a create that gives a new container to the disk of a sandbox whose container has ended.
	Resume *Sandbox `json:"resume,omitempty"`
	// Approval is set when a person has approved exactly this request.
	Approval *Approval `json:"approval,omitempty"`
}

// Approval is a person's answer to the rules that asked about a request.
type Approval struct {
	ID       string   `json:"id"`
	Approver string   `json:"approver"`
	Rules    []string `json:"rules"`
}

// Forward is a connection that a sandbox's owner asks to make to it.
type Forward struct {
	Port int `json:"port"`
}

// Snapshot is a copy of an earlier sandbox's disk, which lies over the verified image.
type Snapshot struct {
	ID string `json:"id"`
	// Sandbox is the id of the sandbox that was copied, and Time is when, in RFC 3339 and UTC.
	Sandbox   string `json:"sandbox"`
	Time      string `json:"time"`
	SizeBytes int64  `json:"size_bytes"`
	// Signed is always false: programs wrote the content, and no signature of the image's covers it.
	Signed bool `json:"signed"`
}

// Principal is who makes the request.
type Principal struct {
	Name   string            `json:"name"`
	Role   string            `json:"role"`
	Labels map[string]string `json:"labels"`
}

// Request is what the caller asked for, normalised. Nil and empty mean "not
// set": the profile decides.
type Request struct {
	Profile string `json:"profile,omitempty"`
	// Image is the reference as the caller wrote it.
	Image string `json:"image,omitempty"`
	// Program goes into the Spec with its limits replaced.
	Program   runner.Program   `json:"program"`
	Limits    RequestLimits    `json:"limits"`
	Container RequestContainer `json:"container"`
	// Caches has one mount for each cache named. One that the operator never declared has no source.
	Caches []runner.Mount `json:"caches,omitempty"`
	// Secrets has an entry for each of Program.Secrets, in a run or a create.
	Secrets []NamedSecret `json:"secrets,omitempty"`
	// Main marks the main process of a container, which lives as long as the sandbox does.
	Main bool `json:"main,omitempty"`
	// Background marks an exec that its caller does not wait for. It may live as long as the sandbox does.
	Background bool `json:"background,omitempty"`
	// GatewayCode says that the code is the gateway's own, which checks a contract. It is then no part of the content.
	GatewayCode bool `json:"gateway_code,omitempty"`
	// DefaultUser is who runs the program if the container has root and the request names no user:
	// the image's user for a create at the Docker door, and the sandbox's for all that is done in one.
	DefaultUser string `json:"default_user,omitempty"`
	// NoWorkspace leaves out the profile's tmpfs at the workspace, for an image that keeps its own files there.
	NoWorkspace bool `json:"no_workspace,omitempty"`
	// Home is a further folder that a new sandbox can write to: on its disk, or else a tmpfs of the profile's.
	Home string `json:"home,omitempty"`
	// MaxTTLMS is set for a sandbox that can be renewed, and for all that is done in it. No renewal takes its container past that age.
	MaxTTLMS int64 `json:"max_ttl_ms,omitempty"`
}

// RequestLimits are the limits that the caller set.
type RequestLimits struct {
	MemoryBytes *int64 `json:"memory_bytes,omitempty"`
	SwapBytes   *int64 `json:"swap_bytes,omitempty"`
	Millicores  *int64 `json:"millicores,omitempty"`
	PIDs        *int64 `json:"pids,omitempty"`
	CPUTimeMS   *int64 `json:"cpu_time_ms,omitempty"`
	TimeoutMS   *int64 `json:"timeout_ms,omitempty"`
	OpenFiles   *int64 `json:"open_files,omitempty"`
	TTLMS       *int64 `json:"ttl_ms,omitempty"`
	DiskBytes   *int64 `json:"disk_bytes,omitempty"`
}

// RequestContainer is the container settings that the caller set.
type RequestContainer struct {
	Isolation       *string  `json:"isolation,omitempty"`
	Hostname        *string  `json:"hostname,omitempty"`
	Network         *string  `json:"network,omitempty"`
	User            *string  `json:"user,omitempty"`
	ReadOnly        *bool    `json:"read_only,omitempty"`
	Privileged      *bool    `json:"privileged,omitempty"`
	NoNewPrivileges *bool    `json:"no_new_privileges,omitempty"`
	Seccomp         *string  `json:"seccomp,omitempty"`
	CapAdd          []string `json:"cap_add,omitempty"`
	// CapDrop is a pointer because an empty list is a choice: drop nothing.
	CapDrop *[]string `json:"cap_drop,omitempty"`
	// Namespaces maps "pid", "ipc", "uts", "user" or "cgroup" to a mode.
	Namespaces map[string]string `json:"namespaces,omitempty"`
	Devices    []string          `json:"devices,omitempty"`
	Mounts     []runner.Mount    `json:"mounts,omitempty"`
	// Tmpfs entries replace the profile's at the same target. A size of 0 takes the profile's.
	Tmpfs       []runner.Tmpfs `json:"tmpfs,omitempty"`
	ShmBytes    *int64         `json:"shm_bytes,omitempty"`
	Unsupported []string       `json:"unsupported,omitempty"`
}

// Image is what verifying the image found.
type Image struct {
	Repository string `json:"repository"`
	// Index is empty unless the reference named a multi-platform index.
	Index    string `json:"index"`
	Manifest string `json:"manifest"`
	Config   string `json:"config"`
	Verified bool   `json:"verified"`
	// Problem says why the image is not verified, and what to do. It is safe to show to the caller.
	Problem      string        `json:"problem,omitempty"`
	Signers      []Signer      `json:"signers"`
	Attestations []Attestation `json:"attestations"`
	// UnreadAttestations counts the possible attestations that could not be fetched, and so are not in Attestations.
	UnreadAttestations int `json:"unread_attestations"`
	// Volumes are the image's own; each becomes a sized tmpfs, unless the container's disk holds it.
	Volumes []string `json:"volumes"`
}

// Signer is a trusted key, by its fingerprint, or a keyless identity.
type Signer struct {
	Key     string `json:"key,omitempty"`
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject,omitempty"`
}

// Attestation is a verified in-toto statement about the image.
type Attestation struct {
	PredicateType string `json:"predicate_type"`
	// Predicate is any value that marshals to JSON. A [json.RawMessage] is the cheapest.
	Predicate any `json:"predicate"`
	// PredicateSHA256 is the digest, in hex, of json.Marshal(Predicate), and PredicateBytes is its length.
	PredicateSHA256 string `json:"predicate_sha256"`
	PredicateBytes  int64  `json:"predicate_bytes"`
	// Unread says that the predicate is over a size limit. Predicate is then nil, and PredicateSHA256 is empty.
	Unread bool   `json:"unread"`
	Signer Signer `json:"signer"`
	// Time is when the signed bytes say that it was made, in RFC 3339; empty if they do not.
	Time string `json:"time"`
}

// UnmarshalJSON keeps the predicate as it was written, so that a replay sees what the decision saw.
func (a *Attestation) UnmarshalJSON(text []byte) error {
	type plain Attestation
	stored := struct {
		*plain
		Predicate json.RawMessage `json:"predicate"`
	}{plain: (*plain)(a)}
	if err := json.Unmarshal(text, &stored); err != nil {
		return err
	}
	a.Predicate = nil
	if stored.Predicate != nil && string(stored.Predicate) != "null" {
		a.Predicate = stored.Predicate
	}
	// An input that was stored before "unread" existed has only the null.
	a.Unread = a.Unread || a.Predicate == nil && a.PredicateSHA256 == ""
	return nil
}

// Usage is what the principal is already using, not counting this request.
type Usage struct {
	// Containers counts runs in progress and long-lived sandboxes.
	Containers  int64 `json:"containers"`
	MemoryBytes int64 `json:"memory_bytes"`
	// Budgets has what is spent of each [Budget] that applies. Spending that is not listed is unknown.
	Budgets []Spent `json:"budgets,omitempty"`
}

// Host is what policy needs to know about the gateway's machine.
type Host struct {
	// StateDir and Sockets, the engine's, have their symbolic links resolved.
	StateDir string   `json:"state_dir"`
	Sockets  []string `json:"sockets"`
	// SecretFiles are the files of secrets that lie outside StateDir. It is set only for a container that has mounts.
	SecretFiles []string `json:"secret_files,omitempty"`
	// Isolation is the default tier, and Tiers are those that the engine has.
	Isolation string   `json:"isolation"`
	Tiers     []string `json:"tiers"`
	// Unenforced names what the back end cannot enforce from outside the container. Docker leaves it out.
	Unenforced []string `json:"unenforced,omitempty"`
	// UserNamespace is the mode that the back end gives. An input recorded before the field existed lacks it, and is read as "private".
	UserNamespace string `json:"user_namespace,omitempty"`
	// DiskLimit is [runner.Facts.DiskLimit].
	DiskLimit string `json:"disk_limit,omitempty"`
	// VM is [runner.Facts.VM].
	VM *runner.VM `json:"vm,omitempty"`
	// Refusals returns the reasons for which the back end would not start a container. Rules see them in the spec.
	Refusals func(runner.Container) []string `json:"-"`
	// Overheads has the memory and processes that the runtime needs in each tier. Rules see only the chosen tier's, in the spec.
	Overheads map[string]runner.Overhead `json:"-"`
}

// Sandbox identifies a container that was admitted before.
type Sandbox struct {
	ID      string `json:"id"`
	Profile string `json:"profile"`
}

// Transfer is a file or a folder on its way into or out of a sandbox.
type Transfer struct {
	// Operation is empty for a plain upload or download.
	Operation string `json:"operation,omitempty"`
	Path      string `json:"path"`
	// To is where a move puts Path. Entries then has each path twice, as it is and as it will be.
	To string `json:"to,omitempty"`
	// SizeBytes is the true size of all that is transferred.
	SizeBytes int64 `json:"size_bytes"`
	// Entries lists each path that the transfer writes or reads.
	Entries []TransferEntry `json:"entries"`
}

// The operations of a [Transfer] in which no file's content crosses, so that its size is 0.
const (
	// These are gets. The last two have the paths "/" and "/proc", and no entries.
	OperationStat      = "stat"
	OperationList      = "list"
	OperationChanges   = "changes"
	OperationProcesses = "processes"
	// OperationWatch is a get. A watch's first has all that the folder holds, and each later one the paths that have changed.
	OperationWatch = "watch"
	// These are puts.
	OperationMove   = "move"
	OperationDelete = "delete"
)

// The types of a [TransferEntry].
const (
	EntryFile   = "file"
	EntryFolder = "folder"
	EntryLink   = "link"
	// EntryOther is a device, pipe or socket, which can be listed, moved or deleted.
	EntryOther = "other"
)

// TransferEntry is one file, folder or link of a transfer.
type TransferEntry struct {
	// Path is absolute.
	Path      string `json:"path"`
	Type      string `json:"type"`
	SizeBytes int64  `json:"size_bytes"`
	// Link is the target of a link, or for a file the earlier entry to which it is a hard link.
	Link string `json:"link,omitempty"`
	// Mode has its permission bits. It is left out for a link, and for a put that keeps those of the file that it replaces.
	Mode int64 `json:"mode,omitempty"`
}

// Connection is a connection that a program asks the gateway to make.
type Connection struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	// Address is what Host resolved to, and what will be dialled. It is empty when
	// Host is not among the admitted ones, since such a name is never looked up.
	Address string `json:"address"`
	// ServerName is the server name (SNI) in the TLS ClientHello, if the program sent one.
	ServerName string `json:"server_name"`
	// Opened says that the gateway reads the requests in this tunnel, and has each decided on.
	Opened bool `json:"opened,omitempty"`
}

// fillEmpty replaces each nil list and map, which JSON would store as null, with
// the empty one that Rego sees. It writes nothing that the caller may share.
func (in *Input) fillEmpty() {
	if in.Principal.Labels == nil {
		in.Principal.Labels = map[string]string{}
	}
	if in.Tags == nil {
		in.Tags = map[string]string{}
	}
	if drop := in.Request.Container.CapDrop; drop != nil && *drop == nil {
		in.Request.Container.CapDrop = &[]string{}
	}
	if in.Transfer != nil && in.Transfer.Entries == nil {
		transfer := *in.Transfer
		transfer.Entries = []TransferEntry{}
		in.Transfer = &transfer
	}
	if in.HTTP != nil {
		in.HTTP = in.HTTP.filled()
	}
	fillProgram(&in.Request.Program)
	fillProgram(&in.Spec.Program)
	fillContainer(&in.Spec.Container)
	fill(&in.Image.Signers)
	fill(&in.Image.Attestations)
	fill(&in.Image.Volumes)
	fill(&in.Host.Sockets, &in.Host.Tiers, &in.Command.Programs)
	fill(&in.Command.Calls)
	fill(&in.Command.Pipelines)
	fill(&in.Command.Redirections)
}

func fillProgram(p *runner.Program) {
	fill(&p.Args, &p.Env, &p.Collect, &p.Egress)
	fill(&p.Files)
}

func fillContainer(c *runner.Container) {
	fill(&c.CapAdd, &c.CapDrop, &c.Devices, &c.Unsupported)
	fill(&c.Mounts)
	fill(&c.Tmpfs)
}

func fill[T any](lists ...*[]T) {
	for _, list := range lists {
		if *list == nil {
			*list = []T{}
		}
	}
}
