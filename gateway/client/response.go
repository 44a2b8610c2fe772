package client

import (
	"fmt"
	"time"
)

// Response is the answer to a request that is decided: a run, a new sandbox, an exec, a cell or a snapshot.
type Response struct {
	Decision Decision `json:"decision"`
	Result   *Result  `json:"result,omitempty"`
	Sandbox  *Sandbox `json:"sandbox,omitempty"`
	// Process takes the place of Result for an exec in the background.
	Process  *Process  `json:"process,omitempty"`
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Resumed is in the first such answer after the sandbox was resumed.
	Resumed *Resumed `json:"resumed,omitempty"`
}

// Resumed says that a suspended sandbox got a new container. Its files are as they were, and its processes have ended.
type Resumed struct {
	// Decision is the id of the decision that admitted the new container.
	Decision string `json:"decision"`
	Detail   string `json:"detail"`
}

// ResumedHeader has [Resumed.Decision], in each answer about a sandbox until one has had [Response.Resumed].
const ResumedHeader = "Sallyport-Resumed"

// Decision is what policy said, and the proof that it was recorded.
type Decision struct {
	ID    string `json:"id"`
	Allow bool   `json:"allow"`
	// Policy is the digest of the policy revision.
	Policy  string `json:"policy"`
	Profile string `json:"profile"`
	// ProfileReason is set when policy chose the profile from the command.
	ProfileReason string `json:"profile_reason,omitempty"`
	// Receipt proves that the log holds this decision. "sallyport audit verify" checks it. MCP sends it apart, in _meta.
	Receipt    string      `json:"receipt,omitempty"`
	Image      Image       `json:"image"`
	Violations []Violation `json:"violations"`
	Warnings   []Violation `json:"warnings"`
	// Asks are set when the request lacks nothing but a person's approval. Allow is then false.
	Asks []Violation `json:"asks,omitempty"`
	// Approval is the one that the request waits for, or used. A check opens none.
	Approval *Approval `json:"approval,omitempty"`
	// Exceptions are the ids of the exceptions that lifted a violation.
	Exceptions []string `json:"exceptions,omitempty"`
	// Fix is one RFC 6902 patch on the request as it was sent.
	Fix []PatchOp `json:"fix"`
}

// Image identifies, by digest, the image that policy decided on.
type Image struct {
	Repository string `json:"repository"`
	// Index is nil unless the reference named a multi-platform index.
	Index    *string `json:"index"`
	Manifest string  `json:"manifest"`
	Config   string  `json:"config"`
}

// Violation is one rule that the request broke. Field is a JSON pointer into the request.
type Violation struct {
	Rule    string `json:"rule"`
	Field   string `json:"field"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// PatchOp is one RFC 6902 operation.
type PatchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// Result is how a program ended.
type Result struct {
	// Status is exited, signaled, timeout, cpu_limit, out_of_memory, output_limit, cancelled or failed.
	Status string `json:"status"`
	// ExitCode is nil unless Status is exited.
	ExitCode *int    `json:"exit_code"`
	Signal   *string `json:"signal"`
	// Detail explains a status other than exited, a program that could not be run, and lost variables of cells.
	Detail         string `json:"detail,omitempty"`
	DurationMS     int64  `json:"duration_ms"`
	Files          []File `json:"files"`
	Stdout         string `json:"stdout"`
	StdoutEncoding string `json:"stdout_encoding"`
	Stderr         string `json:"stderr"`
	StderrEncoding string `json:"stderr_encoding"`
	// StdoutCut and StderrCut are set for a stream of which a part was left out.
	StdoutCut *Cut `json:"stdout_cut,omitempty"`
	StderrCut *Cut `json:"stderr_cut,omitempty"`
	// Results is what a cell showed, each value by MIME type. Binary types are in base64.
	Results []map[string]string `json:"results,omitzero"`
	// Interpreter is set for a cell: started, kept, restarted (it had died, and its variables with it), or ended during this cell.
	Interpreter string `json:"interpreter,omitempty"`
	Usage       Usage  `json:"usage"`
}

// Cut describes the whole of a stream that was too long. A line in the stream marks each gap.
type Cut struct {
	SizeBytes    int64 `json:"size_bytes"`
	OmittedBytes int64 `json:"omitted_bytes"`
	// SHA256 is left out of the log if the stream held the value of a variable.
	SHA256 string `json:"sha256,omitempty"`
}

// Usage reports what a program used, with its limits. It is measured inside the sandbox, so
// it cannot be trusted as evidence. A figure is 0 where it cannot be read.
type Usage struct {
	PeakMemoryBytes  int64 `json:"peak_memory_bytes"`
	MemoryLimitBytes int64 `json:"memory_limit_bytes"`
	CPUTimeMS        int64 `json:"cpu_time_ms"`
	CPUTimeLimitMS   int64 `json:"cpu_time_limit_ms"`
}

// Sandbox describes a long-lived sandbox.
type Sandbox struct {
	ID string `json:"id"`
	// State is "running", "ended", or "suspended": it has no container, and the next call in it gives its disk a new one.
	State string `json:"state"`
	// EndReason says why its container ended: deleted, deleted_by_admin, expired, idle, revoked, principal_suspended, died, unresponsive, protocol_error, evicted, budget_spent, stopped, paused, or lost with its replica.
	EndReason string    `json:"end_reason,omitempty"`
	Profile   string    `json:"profile"`
	Isolation string    `json:"isolation"`
	Image     Image     `json:"image"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
	// IdleTimeoutMS is how long it lasts with no call made on it.
	IdleTimeoutMS int64 `json:"idle_timeout_ms"`
	DiskBytes     int64 `json:"disk_bytes,omitempty"`
	// DiskKept says that its files outlive its container, until ExpiresAt.
	DiskKept bool              `json:"disk_kept,omitempty"`
	Ports    []int             `json:"ports,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	// User runs its programs, unless they name another.
	User        string   `json:"user,omitempty"`
	MemoryBytes int64    `json:"memory_bytes,omitempty"`
	Millicores  int64    `json:"millicores,omitempty"`
	Egress      []string `json:"egress,omitempty"`
	// The rest is set only for one that was made through the E2B door.
	Template      string `json:"template,omitempty"`
	Home          string `json:"home,omitempty"`
	PauseAtExpiry bool   `json:"pause_at_expiry,omitempty"`
	AutoResume    bool   `json:"auto_resume,omitempty"`
}

// SandboxReply is the answer to inspecting a sandbox.
type SandboxReply struct {
	Sandbox Sandbox `json:"sandbox"`
}

// SandboxList is the answer to listing sandboxes.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// Problem is an RFC 9457 problem: every answer that is not a success.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Code is stable, and names the cause.
	Code string `json:"code"`
	// Field is a JSON pointer to the part of the request at fault.
	Field string `json:"field,omitempty"`
	// RetryAfter is the number of seconds after which the request may succeed.
	RetryAfter int `json:"retry_after,omitempty"`
	// Decision is set if one was recorded: a denial, or an allow that could not be carried out.
	Decision *Decision `json:"decision,omitempty"`
}

// CodeDenied is the code of a request that policy denied.
const CodeDenied = "denied"

func (p *Problem) Error() string { return fmt.Sprintf("%s (%s)", p.Detail, p.Code) }
