package wire

import "time"

// Hello opens a session. The gateway speaks first, because some ways of
// attaching to a container miss what it wrote earlier.
type Hello struct{ Version int64 }

func (m *Hello) fields(c *codec) { c.numbers(&m.Version) }

// Kernel describes what the guest runs on.
type Kernel struct {
	GVisor bool
	BootID string
}

func (m *Kernel) fields(c *codec) {
	c.flags(&m.GVisor)
	c.strings(&m.BootID)
}

// Program asks for a run, or for its interpreter to be started ahead.
type Program struct {
	Language, Script, WorkDir string
	// Env holds NAME=value. The content of each of Files follows the request,
	// and then that of Script, each closed by KindEnd.
	Args, Env, Files, Collect          []string
	CPUTimeMS, OpenFiles, CollectBytes int64
	// Stdin says that data for the program follows the files. Announce asks for KindStarted.
	TTY, Stdin, Announce, Last, Main bool
	// First is the control that was waiting before the start.
	First Control

	// The rest is since version 2.

	// TimeoutMS, unless 0, is the wall time after which the guest kills the program.
	// Up to OutputWaitMS of waiting for the gateway to take output does not count.
	TimeoutMS, OutputWaitMS int64
	// HostCPU says that the gateway enforces the CPU limit. The guest only sends an
	// empty note when its own count has reached it.
	HostCPU bool

	// Preload names the modules that a primed interpreter imports. The answer then holds a [Primed].
	// Early guests of version 2 do not know it, and answer [FailedOther].
	Preload []string

	// The rest is since version 3.

	// User, unless empty, is who runs the program and owns its files.
	User string
	// Modes is empty, or has the permission bits of each of Files, with 0 for the default.
	Modes []int64
	// Cell has the lasting interpreter run Code.
	Cell bool
	Code string

	// The rest is since version 4.

	// Context, unless empty, names the cell's interpreter. EndContext ends that interpreter, and runs nothing.
	Context    string
	EndContext bool
}

// NeedsVersion3 reports whether a field is set that an older guest does not know.
func (m *Program) NeedsVersion3() bool {
	return m.User != "" || len(m.Modes) > 0 || m.Cell || m.Code != ""
}

func (m *Program) fields(c *codec) {
	c.strings(&m.Language, &m.Script, &m.WorkDir)
	c.lists(&m.Args, &m.Env, &m.Files, &m.Collect)
	c.numbers(&m.CPUTimeMS, &m.OpenFiles, &m.CollectBytes)
	c.flags(&m.TTY, &m.Stdin, &m.Announce, &m.Last, &m.Main)
	m.First.fields(c)
	if c.optional(m.TimeoutMS != 0 || m.OutputWaitMS != 0 || m.HostCPU || len(m.Preload) > 0 || m.NeedsVersion3()) {
		c.numbers(&m.TimeoutMS, &m.OutputWaitMS)
		c.flags(&m.HostCPU)
	}
	if c.optional(len(m.Preload) > 0 || m.NeedsVersion3()) {
		c.lists(&m.Preload)
	}
	if c.optional(m.NeedsVersion3()) {
		c.strings(&m.User, &m.Code)
		c.numberList(&m.Modes)
		c.flags(&m.Cell)
	}
	if c.optional(m.Cell && m.Context != "") {
		c.strings(&m.Context)
		c.flags(&m.EndContext)
	}
}

// PrimeTimeout is how long the guest waits for an interpreter to start and to import its modules.
const PrimeTimeout = 20 * time.Second

// Primed says how a preload went.
type Primed struct {
	// Begun is the number of modules whose import was begun.
	Begun int64
	Fault PreloadFault
}

func (m *Primed) fields(c *codec) { c.numbers(&m.Begun, (*int64)(&m.Fault)) }

// PreloadFault says why no interpreter waits. Like a [Failure], it is a bare code.
type PreloadFault int64

// The ways in which a preload ends.
const (
	PreloadOK PreloadFault = iota
	PreloadNoInterpreter
	PreloadMissing
	PreloadRaised
	PreloadDied
	PreloadPrinted
	PreloadTimedOut
)

// Control is a note that signals a program or resizes its terminal.
type Control struct{ Signal, Rows, Cols int64 }

func (m *Control) fields(c *codec) { c.numbers(&m.Signal, &m.Rows, &m.Cols) }

// Exit follows a program's output. After it come the collected files, each an
// [Entry] and its data, and then KindOK or a [Failure].
type Exit struct {
	// Code counts only if Signal is 0.
	Code, Signal          int64
	CPUMicros, PeakBytes  int64
	CPULimit, OutOfMemory bool
	// TimedOut is since version 2.
	TimedOut bool
	// Interpreter is set for a cell, and for nothing else.
	Interpreter Interpreter
}

// Interpreter says what became of the interpreter that runs cells.
type Interpreter int64

// The states of the interpreter after a cell.
const (
	InterpreterStarted Interpreter = iota + 1
	InterpreterKept
	InterpreterRestarted
	InterpreterEnded
	InterpreterNotRunnable
)

func (m *Exit) fields(c *codec) {
	c.numbers(&m.Code, &m.Signal, &m.CPUMicros, &m.PeakBytes)
	c.flags(&m.CPULimit, &m.OutOfMemory)
	if c.optional(m.TimedOut || m.Interpreter != 0) {
		c.flags(&m.TimedOut)
	}
	if c.optional(m.Interpreter != 0) {
		c.numbers((*int64)(&m.Interpreter))
	}
}

// Entry describes a file. Mode is an io/fs.FileMode, and ModTime is in
// nanoseconds since 1970, or 0 for none.
type Entry struct {
	Path, Link          string
	Size, Mode, ModTime int64
	// KeepMode, since version 2, has a put keep the permissions of a regular file that it replaces.
	KeepMode bool
	// HardLink and Owner are since version 3, and only for a put.
	HardLink, Owner string
}

// NeedsVersion3 reports whether a field is set that an older guest does not know.
func (m *Entry) NeedsVersion3() bool { return m.HardLink != "" || m.Owner != "" }

func (m *Entry) fields(c *codec) {
	c.strings(&m.Path, &m.Link)
	c.numbers(&m.Size, &m.Mode, &m.ModTime)
	if c.optional(m.KeepMode || m.NeedsVersion3()) {
		c.flags(&m.KeepMode)
	}
	if c.optional(m.NeedsVersion3()) {
		c.strings(&m.HardLink, &m.Owner)
	}
}

// Move asks for a file, link or folder to get another path.
type Move struct{ From, To string }

func (m *Move) fields(c *codec) { c.strings(&m.From, &m.To) }

// Dial asks for a connection to a port on the loopback.
type Dial struct{ Port int64 }

func (m *Dial) fields(c *codec) { c.numbers(&m.Port) }

// Process describes one process. State is the kernel's letter for it.
type Process struct {
	PID, ParentPID, UID, CPUMicros, ResidentBytes int64
	State, Command                                string
}

func (m *Process) fields(c *codec) {
	c.numbers(&m.PID, &m.ParentPID, &m.UID, &m.CPUMicros, &m.ResidentBytes)
	c.strings(&m.State, &m.Command)
}

// Stats is what the container is using.
type Stats struct{ CPUMicros, MemoryBytes, Processes int64 }

func (m *Stats) fields(c *codec) { c.numbers(&m.CPUMicros, &m.MemoryBytes, &m.Processes) }

// Failure answers a call that the guest could not carry out. It is a bare
// code, so that no text of the guest's ever reaches a caller or a log.
type Failure int64

// The reasons for a failure.
const (
	FailedOther Failure = iota
	FailedNotExist
	FailedPermission
	FailedNoSpace
	FailedFileType
	FailedBusy
	FailedInvalid
	FailedTooLarge
	FailedNoUser
	FailedNotListening
	FailedOtherMount
	FailedOtherUser
)

func (m *Failure) fields(c *codec) { c.numbers((*int64)(m)) }

func (m Failure) Error() string { return "the guest could not carry out the call" }

// Milliseconds converts a time limit to a duration. It caps it at 2^32 seconds, so that a sum cannot overflow.
func Milliseconds(n int64) time.Duration { return time.Duration(min(n, 1000<<32)) * time.Millisecond }
