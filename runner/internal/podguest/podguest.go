// Package podguest is what the guest does only in a Kubernetes Pod.
//
// The output of a Pod's first process goes to the node's log. A process that is exec'd into the Pod avoids that, but
// is not PID 1, so programs could kill it. The guest is therefore PID 1 and writes nothing until a second, exec'd
// process passes it the streams of that exec. This hand-over happens once, before any program runs. From then on the
// guest works as in Docker: it exits when its input ends, and the container ends with it.
package podguest

// Flag comes before one of the modes below, as the guest's first argument.
const Flag = "--pod"

// The modes, with their arguments.
const (
	// Await DEADLINE FILE is the first process. It refuses to serve if it can write
	// to FILE, the termination log, which lies on the node's disk.
	Await = "await"
	// HandOver gives its streams to the first process, and keeps the exec open.
	HandOver = "hand-over"
	// Install FOLDER copies the guest there, for an image that lacks it, with a [PrivateFile] and a [CoverLink].
	Install = "install"
	// Listen PORT takes connections, once it has printed [OwnCgroups] or [NodeCgroups].
	Listen = "listen"
	// Dial ADDRESS... exits with 0 if any takes a connection, and [ExitBlocked] if none does.
	Dial = "dial"
)

// What a listener prints about its cgroup namespace.
const (
	OwnCgroups  = "own"
	NodeCgroups = "node"
)

// ExitBlocked is an exit code that neither Go's runtime nor a failed start gives.
const ExitBlocked = 3

// PrivateFile is a path under the folder of an [Install] that only the installing user can reach.
const PrivateFile = "closed/termination-log"

// CoverLink is a link, under the folder of an [Install], to the folder of [PrivateFile]. A runtime mounts the
// paths with the fewest parts first, so what is mounted at this longer one hides that file.
const CoverLink = "cover/of/closed"
