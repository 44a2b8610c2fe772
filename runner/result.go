package runner

import "time"

// Status says how a program ended.
type Status string

// The ways in which a program ends.
const (
	StatusExited      Status = "exited"
	StatusSignaled    Status = "signaled"
	StatusTimeout     Status = "timeout"
	StatusCPULimit    Status = "cpu_limit"
	StatusOutOfMemory Status = "out_of_memory"
	StatusOutputLimit Status = "output_limit"
	StatusCancelled   Status = "cancelled"
	// StatusFailed means that the sandbox failed, not the program.
	StatusFailed Status = "failed"
)

// Result says how one program ended. Its output went to the writers in [IO].
type Result struct {
	Status Status
	// ExitCode has a meaning only with [StatusExited].
	ExitCode int
	// Signal is the name, such as "SIGSEGV", of the signal that ended the program.
	Signal string
	// Detail explains a status other than exited. It is safe to show to the caller.
	Detail   string
	Duration time.Duration
	// CPUTime and PeakMemoryBytes are as the guest reports them; 0 when it could not.
	CPUTime         time.Duration
	PeakMemoryBytes int64
	Files           []Collected
}

// Collected is a file that matched one of [Program.Collect].
type Collected struct {
	// Path is clean, and relative to the workspace.
	Path    string
	Content []byte
}
