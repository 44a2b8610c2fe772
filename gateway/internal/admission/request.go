package admission

import (
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/signing"
)

// The doors through which requests come.
const (
	DoorREST     = "rest"
	DoorMCP      = "mcp"
	DoorDocker   = "docker"
	DoorE2B      = "e2b"
	DoorInternal = "internal"
)

// Request is one action to decide. Each action has a constructor that takes exactly
// what it needs. A put or a get comes from [Plan.Request].
type Request struct {
	request.Parsed
	action          string
	dryRun, preview bool
	precheck        bool
	unpack          Unpacker
	in              *Container
	transfer        *policies.Transfer
	upload          *Upload
	uploadContent   *content.Upload
	connection      *policies.Connection
	http            *policies.HTTP
	forward         *policies.Forward
	fromImage       func(*request.Parsed, signing.Settings) error
	// A create may resume an ended container's disk, or copy a snapshot. settings are stored with a new disk.
	resumes  *Container
	snapshot *Disk
	settings []byte
	options  SandboxOptions
}

// NewRun asks to run a program in a fresh container.
func NewRun(program request.Parsed) Request {
	return Request{action: policies.ActionRun, Parsed: program}
}

// NewCreate asks for a long-lived container. If fromImage is not nil, it completes
// the request from the verified image's settings before the decision.
func NewCreate(settings request.Parsed, fromImage func(*request.Parsed, signing.Settings) error) Request {
	return Request{action: policies.ActionCreate, Parsed: settings, fromImage: fromImage}
}

// Keeping gives a create the bytes from which its caller can make the request again. They are stored with its disk, if that is kept.
func (r Request) Keeping(settings []byte) Request {
	r.settings = settings
	return r
}

// Resuming makes a create ask for a new container on the disk of one that is [Container.Suspended].
// It has the same image and profile, and what is left of the ttl.
func (r Request) Resuming(ended *Container) Request {
	r.resumes, r.Facts.Profile = ended, ended.Decision.Profile
	ended.Disk.fix(&r.Parsed)
	return r.With(ended.Options)
}

// NewStart asks to run a container's main program.
func NewStart(in *Container, program request.Parsed) Request {
	program.Facts.Main = true
	return Request{action: policies.ActionStart, in: in, Parsed: program}
}

// NewExec asks to run a further program in a container.
func NewExec(in *Container, program request.Parsed) Request {
	return Request{action: policies.ActionExec, in: in, Parsed: program}
}

// NewConnect asks to make a connection for a container's program.
func NewConnect(in *Container, to policies.Connection) Request {
	return Request{action: policies.ActionConnect, in: in, connection: &to}
}

// NewPull asks to fetch an image.
func NewPull(image string) Request {
	return Request{action: policies.ActionPull, Parsed: request.Parsed{Facts: policies.Request{Image: image}}}
}

// DryRun asks for the recorded decision alone, and no grant.
func (r Request) DryRun() Request {
	r.dryRun = true
	return r
}

// Precheck is a dry run for a request that its caller is about to make. It opens an approval if policy asks for one.
func (r Request) Precheck() Request {
	r.dryRun, r.precheck = true, true
	return r
}

// Preview is a dry run that leaves an allow or an ask out of the log. It is for a request that is
// completed and decided again before anything is done. A denial is final, and is recorded.
func (r Request) Preview() Request {
	r.dryRun, r.preview = true, true
	return r
}

// elementBytes is roughly what one file, call or entry costs in a policy input, besides its text.
const elementBytes = 128

// Size estimates the bytes that deciding and recording a request work through, and that its grant holds.
func (r *Request) Size() int64 {
	size := len(r.Script) + len(r.Stdin)
	for name, value := range r.Env {
		size += len(name) + len(value)
	}
	for path, data := range r.Files {
		size += elementBytes + len(path) + len(data)
	}
	for _, arg := range r.Facts.Program.Args {
		size += elementBytes/4 + len(arg)
	}
	if r.transfer != nil {
		for _, entry := range r.transfer.Entries {
			size += elementBytes + len(entry.Path) + len(entry.Link)
		}
	}
	return int64(size) + r.uploadContent.Bytes() + CommandSize(r.Command)
}

// CommandSize estimates the memory that a parsed command takes.
func CommandSize(command shell.Command) int64 {
	size := elementBytes * (len(command.Calls) + len(command.Redirections))
	for _, call := range command.Calls {
		for _, arg := range call.Args {
			size += elementBytes/8 + len(arg)
		}
	}
	return int64(size)
}
