package e2b

import (
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// kind says how a route is authenticated, and how the SDKs read its errors.
type kind int

const (
	// control routes take a token.
	control kind = iota
	// These are calls to a sandbox, and take its access token.
	health
	transfer
	rpc
	interpreter
	// unserved routes take either, and only refuse.
	unserved
)

type route struct {
	// pattern is one of [http.ServeMux].
	pattern string
	kind    kind
	handle  func(*call) error
}

func (d *door) routes() []route {
	const process, filesystem = "/process.Process/", "/filesystem.Filesystem/"
	const builds = `build the image yourself, sign it with "sallyport image sign", and give its name as the template`
	const volumes = "send files with files.write, or keep them in a snapshot"
	return []route{
		{"POST /sandboxes", control, d.create},
		{"POST /v2/sandboxes", control, d.create},
		{"GET /sandboxes", control, d.list},
		{"GET /v2/sandboxes", control, d.list},
		{"GET /sandboxes/{id}", control, d.inspect},
		{"DELETE /sandboxes/{id}", control, d.kill},
		{"POST /sandboxes/{id}/connect", control, d.connect},
		{"POST /v2/sandboxes/{id}/connect", control, d.connect},
		{"POST /sandboxes/{id}/resume", control, d.connect},
		{"POST /sandboxes/{id}/timeout", control, d.setTimeout},
		{"POST /sandboxes/{id}/pause", control, d.pause},
		{"POST /sandboxes/{id}/snapshots", control, d.createSnapshot},
		{"GET /snapshots", control, d.listSnapshots},
		{"DELETE /templates/{id}", control, d.deleteSnapshot},
		{"GET /templates/aliases/{alias}", control, d.findTemplate},

		{"GET /health", health, d.health},
		{"GET /files", transfer, d.download},
		{"POST /files", transfer, d.upload},

		serverStream(d, process+"Start", d.startProcess),
		serverStream(d, process+"Connect", d.followProcess),
		unary(d, process+"List", listProcesses),
		unary(d, process+"SendInput", sendInput),
		unary(d, process+"CloseStdin", closeStdin),
		unary(d, process+"SendSignal", sendSignal),
		unary(d, process+"Update", resize),
		unary(d, filesystem+"Stat", d.stat),
		unary(d, filesystem+"ListDir", d.listFolder),
		unary(d, filesystem+"MakeDir", d.makeFolder),
		unary(d, filesystem+"Move", d.move),
		unary(d, filesystem+"Remove", d.remove),
		serverStream(d, filesystem+"WatchDir", d.watch),
		unary(d, filesystem+"CreateWatcher", d.createWatcher),
		unary(d, filesystem+"GetWatcherEvents", pollWatcher),
		unary(d, filesystem+"RemoveWatcher", removeWatcher),

		{"POST /execute", interpreter, d.execute},
		{"POST /contexts", interpreter, createContext},
		{"GET /contexts", interpreter, listContexts},
		{"DELETE /contexts/{context}", interpreter, endContext(true)},
		{"POST /contexts/{context}/restart", interpreter, endContext(false)},

		refusal("/templates", "templates' builds and tags", builds),
		refusal("/templates/", "templates' builds and tags", builds),
		refusal("DELETE /templates/tags", "templates' builds and tags", builds),
		refusal("/v2/templates", "templates' builds", builds),
		refusal("/v2/templates/", "templates' builds", builds),
		refusal("/v3/templates", "templates' builds", builds),
		refusal("/volumes", "volumes", volumes),
		refusal("/volumes/", "volumes", volumes),
		refusal("/volumecontent/", "volumes", volumes),
		refusal("/secrets", "E2B's secrets", useSecrets),
		refusal("/secrets/", "E2B's secrets", useSecrets),
		refusal("/sandboxes/{id}/fork", "forks", "use createSnapshot, and give the snapshot's id as the template of each new sandbox"),
		refusal("/sandboxes/{id}/network", "changes to a sandbox's network", "create another sandbox, with its hosts in network.allowOut"),
		refusal("/sandboxes/{id}/metrics", "metrics", "the audit log has the CPU time and the peak memory of each command"),
		refusal(process+"StreamInput", "streams of input", "use SendInput"),
		refusal("/", "calls to this route", "docs/e2b.md lists those that are"),
	}
}

const (
	useSecrets = `create the sandbox with "sallyport sandbox create --secret NAME", and use Sandbox.connect`
	usePorts   = `create the sandbox with "sallyport sandbox create --port PORT", use Sandbox.connect, and reach the port with "sallyport forward"`
)

// portRoute takes each request for a port of the sandbox's own.
func portRoute() route { return refusal("(a port)", "the addresses of getHost", usePorts) }

func refusal(pattern, what, instead string) route {
	return route{pattern, unserved, func(*call) error { return notServed(what, instead) }}
}

// notServed takes what in the plural.
func notServed(what, instead string) *problem.Error {
	return problem.New(http.StatusNotImplemented, "not_served", "%s are not served by Sallyport; %s", what, instead)
}
