package runner

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"time"
)

// Sandbox is a started container. Its methods are safe for concurrent use.
// Paths are absolute, or relative to the workspace.
type Sandbox interface {
	// Run runs one program to its end, and ends its descendants if a limit or ctx
	// stops it. Whatever the program does is a Result; an error means that it did not start.
	Run(ctx context.Context, program Program, io IO) (Result, error)
	// Prime starts the program's interpreter ahead of time, if the guest knows how.
	// It changes nothing but the speed of the next Run. If one of [Program.Preload]
	// cannot be loaded the error wraps [ErrPreload], and no interpreter waits.
	Prime(ctx context.Context, program Program, env map[string]string) error
	// Kernel asks the guest what it runs on, for [ConfirmTier]. The error may be [ErrOldGuest].
	Kernel(ctx context.Context) (Kernel, error)

	// Put makes a file, a folder or a link, and its missing parents.
	// A file appears whole or not at all.
	Put(ctx context.Context, entry Entry, content io.Reader) error
	// Get opens a regular file. The reader fails unless it yields exactly Entry.Size bytes.
	Get(ctx context.Context, path string) (Entry, io.ReadCloser, error)
	// Stat describes a path, without following a final symbolic link.
	Stat(ctx context.Context, path string) (Entry, error)
	// List describes what a folder holds.
	List(ctx context.Context, path string) ([]Entry, error)
	// Move renames a file, link or folder, and makes the missing parents. Between two mounts it copies, and then removes.
	Move(ctx context.Context, from, to string) error
	// Remove removes anything but a folder that is not empty. It follows no final link.
	Remove(ctx context.Context, path string) error

	// Processes lists what runs in the container, apart from the guest.
	Processes(ctx context.Context) ([]Process, error)
	// Stats says what the container is using.
	Stats(ctx context.Context) (Stats, error)

	// Listen has the guest listen at [ProxyAddress] and yields the connections made
	// to it. They have a CloseWrite method.
	Listen(ctx context.Context) (net.Listener, error)
	// Dial connects to a TCP port on the container's loopback. The connection outlives ctx, and has a CloseWrite method.
	Dial(ctx context.Context, port int) (net.Conn, error)

	// Done is closed when the container has ended, for any reason.
	Done() <-chan struct{}
	// EndCause says why, once Done is closed and unless Close ended it.
	EndCause() EndCause
	// Close ends and removes the container. It may be called again.
	Close() error
}

// ErrPreload means that an interpreter could not import its modules ahead of time.
var ErrPreload = errors.New("cannot preload")

// EndCause says why a container ended that nobody closed.
type EndCause string

// The causes of a container's end.
const (
	// EndDied means that the guest's stream ended: the container exited, or the engine dropped it.
	EndDied EndCause = "died"
	// EndUnresponsive means that it was destroyed because the guest, or the engine between, stopped answering.
	EndUnresponsive EndCause = "unresponsive"
	// EndProtocolError means that it was destroyed because the guest broke the protocol.
	EndProtocolError EndCause = "protocol_error"
	// EndEvicted means that the back end ended it, because its node was lost or no longer safe.
	EndEvicted EndCause = "evicted"
)

// ProxyAddress is where a program finds the egress proxy, on its own loopback.
const ProxyAddress = "127.0.0.1:3128"

// MaxOutputWait is how long in all a program may wait for [IO]'s writers before that counts
// as wall time. A single write that takes as long ends the container of an [IO.Last] run.
const MaxOutputWait = time.Minute

// IO carries a program's streams, and the contents of the script, variables and files that a [Program] only names.
type IO struct {
	// Script is the content of [Program.Script], or the code of a cell.
	Script []byte
	// Env has a value for each name in [Program.Env].
	Env map[string]string
	// Files has the content of each of [Program.Files], by path.
	Files map[string][]byte
	// Stdin may be nil. Run does not wait for it to end. If it fails, the program
	// sees no end of input: it is killed, and the status is [StatusFailed].
	Stdin io.Reader
	// With a terminal, all output goes to Stdout. Neither is written after Run returns,
	// so Run waits for a write in progress. They may block; see [MaxOutputWait].
	Stdout, Stderr io.Writer
	// Displays takes what a cell shows, up to [ProgramLimits.CollectBytes]: one line for
	// each value, which should be a JSON object from MIME types to text. It may block as the others may.
	Displays io.Writer
	// Controls, if not nil, is read while the program runs. A resize that is
	// already waiting sets the size that the terminal starts with.
	Controls <-chan Control
	// Started, if not nil, is called once the program is running.
	Started func()
	// Collecting, if not nil, is called with the size of each collected file, name included,
	// before it is read. It may block as the writers may. An error ends the run as cancelled.
	Collecting func(size int64) error
	// Last says that the sandbox will be closed after this program, so nothing
	// that the program leaves running needs to be kept.
	Last bool
	// Main says that when this program ends, every other one in the sandbox is
	// killed before the result is given. The sandbox and its files stay.
	Main bool
}

// DisplayRole is a member of the displays of a cell that has a [Program.Context], unless the code asked for them to be shown.
// It is [RoleValue] for the value of the last expression, and [RoleError] for an exception, which has "name", "value" and "traceback".
const (
	DisplayRole = "role"
	RoleValue   = "value"
	RoleError   = "error"
)

// Control sends a signal to a running program, or resizes its terminal.
type Control struct {
	Signal     int
	Rows, Cols uint16
}

// Entry describes a file in a sandbox.
type Entry struct {
	// Path is the whole path in a call, and the bare name in the result of List.
	Path    string
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	// Link is the target of a symbolic link.
	Link string
	// HardLink has Put make another name for the regular file at that path.
	HardLink string
	// Owner has Put give what it makes to that user. It is spelled as [Program.User] is.
	Owner string
	// KeepMode has Put keep the permission bits of a regular file that it replaces.
	// Mode is then used only for a new file.
	KeepMode bool
}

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
	// Interpreter is set for a cell.
	Interpreter Interpreter
}

// Interpreter says what became of the variables that a sandbox's cells share.
type Interpreter string

// The states of the interpreter after a cell.
const (
	// InterpreterStarted is for the first cell, and InterpreterKept for one that saw the variables of those before it.
	InterpreterStarted Interpreter = "started"
	InterpreterKept    Interpreter = "kept"
	// InterpreterRestarted means that the earlier one had died since the last cell, so this cell ran without its variables.
	InterpreterRestarted Interpreter = "restarted"
	// InterpreterEnded means that it died or was killed during this cell.
	InterpreterEnded Interpreter = "ended"
)

// Process describes a process, as the guest reports it. Its ids are the container's own.
type Process struct {
	PID, ParentPID, UID int64
	// State is the kernel's letter for it.
	State         string
	CPUTime       time.Duration
	ResidentBytes int64
	// Command is the start of its arguments, joined by spaces. It is a program's own text.
	Command string
}

// Stats is what a container is using. A figure is 0 where it cannot be read.
type Stats struct {
	CPUTime     time.Duration
	MemoryBytes int64
	Processes   int64
}

// Collected is a file that matched one of [Program.Collect].
type Collected struct {
	// Path is clean, and relative to the workspace.
	Path    string
	Content []byte
}
