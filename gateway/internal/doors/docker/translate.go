package docker

import (
	"cmp"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	sandboximage "github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/signing"
)

// translation turns a create call into the internal request. It drops nothing
// that was set: what has no place there is named as unsupported.
type translation struct {
	from        *createRequest
	parser      request.Parser
	to          request.Parsed
	container   policies.RequestContainer
	unsupported unsupported
}

// ContainerRequest implements [sandboxes.Template].
func (r *createRequest) ContainerRequest(parser request.Parser) (request.Parsed, error) {
	t := &translation{from: r, parser: parser, to: request.New(), unsupported: slices.Clone(r.unsupported)}
	t.confinement()
	t.network()
	t.ulimits()
	if err := cmp.Or(t.check(), t.to.SetImage(r.image), t.readLabels(), t.to.SetEnv(variables(r.env)), t.quantities(), t.storage(), t.disk(), t.ports()); err != nil {
		return request.Parsed{}, inFlags(err)
	}
	t.to.Facts.Program.TTY, t.to.Facts.Program.StdinStreamed = r.tty, r.openStdin
	t.container.Hostname, t.container.Unsupported = ifSet(r.hostname), t.unsupported
	err := t.to.SetContainer(t.container)
	return t.to, inFlags(err)
}

// ifSet is nil for a zero, which is how Docker's clients spell "not set".
func ifSet[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// variables reads NAME=VALUE pairs. A later one wins, and a bare name has no value to give.
func variables(pairs []string) map[string]string {
	env := map[string]string{}
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		} else {
			delete(env, name)
		}
	}
	return env
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

func (t *translation) check() error {
	r := t.from
	if !slices.Contains([]string{"", "none", "json-file", "local"}, r.logDriver) {
		t.unsupported.add("--log-driver")
	}
	switch _, err := sandboxes.ParseSignal("--stop-signal", r.stopSignal, sandboxes.SIGTERM); {
	case err != nil:
		return err
	case r.image == "":
		return problem.Invalid("/Image", "name an image, such as %s", defaultImage)
	case r.runtime != "" && r.topRuntime != "" && r.runtime != r.topRuntime:
		return problem.Invalid("/Runtime", "it differs from /HostConfig/Runtime; set only one of them")
	case r.hostname != "" && !hostName.MatchString(r.hostname):
		return problem.Invalid("--hostname", "want at most 64 letters, digits, dots, hyphens and underscores")
	}
	return checkWorkDir(r.workDir)
}

func checkWorkDir(dir string) error {
	if dir != "" && (!path.IsAbs(dir) || len(dir) > maxNameBytes || strings.ContainsRune(dir, 0)) {
		return problem.Invalid("--workdir", "want an absolute path of at most %d bytes", maxNameBytes)
	}
	return nil
}

// readLabels takes what a REST request can ask for and Docker has no flag for.
// No label reaches the engine, and none says whose a container is.
func (t *translation) readLabels() (err error) {
	items := func(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
	for _, name := range slices.Sorted(maps.Keys(t.from.labels)) {
		switch value := t.from.labels[name]; name {
		case "sallyport.profile":
			err = t.to.SetProfile(value)
		case diskLabel: // read with --storage-opt
		case "sallyport.ttl":
			err = t.to.SetTTL(value)
		case "sallyport.egress":
			err = t.to.SetEgress(items(value))
		case "sallyport.secrets":
			err = t.to.SetSecrets(items(value))
		case "sallyport.caches":
			err = t.parser.SetCaches(&t.to, items(value))
		default:
			if strings.HasPrefix(strings.ToLower(name), "sallyport.") {
				err = problem.Invalid("--label", "%q is not one of sallyport.profile, sallyport.ttl, sallyport.disk, sallyport.egress, sallyport.secrets and sallyport.caches", problem.Shorten(name))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *translation) confinement() {
	r, c := t.from, &t.container
	c.User, c.Privileged, c.ReadOnly = ifSet(r.user), ifSet(r.privileged), ifSet(r.readOnly)
	c.CapAdd, c.Devices = r.capAdd, r.devices
	if len(r.capDrop) > 0 {
		c.CapDrop = &r.capDrop
	}
	c.Namespaces = map[string]string{"pid": r.pid, "ipc": r.ipc, "uts": r.uts, "user": r.userns, "cgroup": r.cgroup}
	maps.DeleteFunc(c.Namespaces, func(_, mode string) bool { return mode == "" })
	tiers := map[string]string{"runc": runner.IsolationContainer, "runsc": runner.IsolationGVisor, "kata": runner.IsolationMicroVM}
	runtime := cmp.Or(r.runtime, r.topRuntime)
	if c.Isolation = ifSet(tiers[runtime]); c.Isolation == nil && runtime != "" {
		t.unsupported.add("--runtime other than runc, runsc and kata")
	}
	for _, option := range r.securityOpts {
		t.securityOption(option)
	}
}

// securityOption reads one as the engine does: "=" or else ":" ends its name, and a later one wins.
func (t *translation) securityOption(option string) {
	name, value, hasValue := strings.Cut(option, "=")
	if !hasValue {
		name, value, hasValue = strings.Cut(option, ":")
	}
	c := &t.container
	switch on, err := strconv.ParseBool(value); {
	case name == "no-new-privileges" && (!hasValue || err == nil):
		c.NoNewPrivileges = new(on || !hasValue)
	case name == "seccomp":
		c.Seccomp = new(cmp.Or(map[string]string{"builtin": "default", "unconfined": "unconfined"}[value], "custom"))
	case slices.Contains([]string{"apparmor", "label", "systempaths", "writable-cgroups"}, name):
		t.unsupported.add("--security-opt " + name)
	default:
		t.unsupported.add("an unknown --security-opt")
	}
}

func (t *translation) network() {
	r := t.from
	switch {
	case r.network != "" && r.network != "default":
		t.container.Network = &r.network
	case r.networkDisabled:
		t.container.Network = new("none")
	}
	if slices.ContainsFunc(r.networks, func(name string) bool { return name != "default" && name != r.network }) {
		t.unsupported.add("a further --network")
	}
}

// Complete chooses the program and its user as Docker does, from the request and the verified image.
func (r *createRequest) Complete(parsed *request.Parsed, image signing.Settings) error {
	if len(image.Entrypoint) > 0 && strings.HasPrefix(image.Entrypoint[0], guestFolder) {
		image.Entrypoint, image.Cmd = nil, nil // the guest runs already
	}
	entrypoint, cmd := r.entrypoint, r.cmd
	if len(entrypoint) == 0 && len(cmd) == 0 {
		cmd = image.Cmd
	}
	if entrypoint == nil {
		entrypoint = image.Entrypoint
	} else if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	if len(entrypoint)+len(cmd) == 0 {
		return problem.New(http.StatusBadRequest, "no_command", "no command specified, and the image has none; name one after the image")
	}
	// The sandbox image names its user only so that it is safe to run elsewhere. Images built on it inherit the label.
	if _, ours := image.Labels[sandboximage.BaseLabel]; !ours || image.User != sandboxImageUser {
		parsed.Facts.DefaultUser = image.User
	}
	parsed.Facts.Program.WorkDir = path.Join("/", cmp.Or(r.workDir, image.WorkDir, runner.Workspace))
	return inFlags(parsed.SetCommand(slices.Concat(entrypoint, cmd)))
}

const (
	// guestFolder holds the guest in every container.
	guestFolder      = "/.sallyport/"
	sandboxImageUser = "65534:65534"
)

// MainRequest implements [sandboxes.Template].
func (r *createRequest) MainRequest(program runner.Program) (request.Parsed, error) {
	parsed, err := programRequest(program.Args, program.WorkDir, r.env, program.TTY)
	parsed.Facts.Program.StdinStreamed = r.openStdin
	return parsed, err
}

// programRequest asks for a program in a container that exists.
func programRequest(args []string, workDir string, env []string, tty bool) (request.Parsed, error) {
	r := request.New()
	r.Facts.Program.WorkDir, r.Facts.Program.TTY = path.Clean(workDir), tty
	for name, value := range variables(env) {
		if err := r.SetVariable(name, value); err != nil {
			return r, inFlags(err)
		}
	}
	err := r.SetCommand(args)
	return r, inFlags(err)
}

// The kernel's bounds on a CPU period, and Docker's default, in microseconds.
const (
	shortestPeriod = 1_000
	longestPeriod  = 1_000_000
	defaultPeriod  = 100_000
)

// quantities leaves a 0 to the profile. A negative number means "unlimited", and is kept for policy to deny.
func (t *translation) quantities() error {
	r := t.from
	t.to.Facts.Limits.MemoryBytes, t.to.Facts.Limits.PIDs = ifSet(r.memory), ifSet(r.pids)
	switch {
	case r.memorySwap < 0:
		t.to.Facts.Limits.SwapBytes = new(int64(-1))
	case r.memorySwap == 0:
	case r.memory <= 0 || r.memorySwap < r.memory:
		return problem.Invalid("--memory-swap", "it counts the memory too, so it needs --memory and cannot be below it")
	default:
		t.to.Facts.Limits.SwapBytes = new(r.memorySwap - r.memory)
	}
	// A fraction of a millicore is cut off, so a limit is never raised.
	switch period := cmp.Or(r.cpuPeriod, defaultPeriod); {
	case r.nanoCPUs != 0 && (r.cpuQuota != 0 || r.cpuPeriod != 0):
		return problem.Invalid("--cpus", "give it, or --cpu-quota and --cpu-period, but not both")
	case period < shortestPeriod || period > longestPeriod:
		return problem.Invalid("--cpu-period", "want %d to %d microseconds", shortestPeriod, longestPeriod)
	case r.nanoCPUs != 0:
		t.to.Facts.Limits.Millicores = new(r.nanoCPUs / 1e6)
	case r.cpuQuota != 0:
		t.to.Facts.Limits.Millicores = new(r.cpuQuota * 1000 / period)
	}
	return nil
}

// ulimits holds for the main process and for each exec.
func (t *translation) ulimits() {
	for _, u := range t.from.ulimits {
		switch {
		case u.name == "core" && u.soft == 0 && u.hard == 0: // as in every profile
		case u.name != "cpu" && u.name != "nofile":
			t.unsupported.add("--ulimit other than cpu, nofile and core=0")
		case u.soft != u.hard:
			t.unsupported.add("--ulimit with a soft limit that differs from the hard one")
		case u.name == "cpu":
			t.to.Facts.Limits.CPUTimeMS = new(min(max(u.hard, -1), maxInteger/1000) * 1000)
		default:
			t.to.Facts.Limits.OpenFiles = new(u.hard)
		}
	}
}
