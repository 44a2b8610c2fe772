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

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// translation turns an order into the request that the REST door would have been
// sent. It drops nothing that was set: what has no place there is unsupported.
type translation struct {
	order       *order
	body        client.Request
	limits      policies.RequestLimits
	unsupported unsupported
}

// translate resolves host paths, so its result must be used at once and never kept for a later container.
func (o *order) translate(parser request.Parser) (request.Request, error) {
	t := &translation{order: o, unsupported: slices.Clone(o.unsupported)}
	t.body.Image, t.body.Env = o.image, variables(o.env)
	for _, step := range []func() error{t.check, t.readLabels, t.confinement, t.network, t.quantities, t.ulimits, t.storage} {
		if err := step(); err != nil {
			return request.Request{}, err
		}
	}
	r, err := parser.Parse(policies.ActionCreate, t.body)
	if err != nil {
		return r, inFlags(err)
	}
	t.limits.TTLMS = r.Facts.Limits.TTLMS
	r.Facts.Limits, r.Facts.Program.TTY, r.Facts.Program.StdinStreamed = t.limits, o.tty, o.openStdin
	r.Facts.Container.Hostname, r.Facts.Container.Unsupported = ifSet(o.hostname), t.unsupported
	return r, nil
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
	o := t.order
	if !slices.Contains([]string{"", "none", "json-file", "local"}, o.logDriver) {
		t.unsupported.add("--log-driver")
	}
	switch _, err := parseSignal("--stop-signal", o.stopSignal, sigTerm); {
	case err != nil:
		return err
	case o.image == "":
		return problem.Invalid("/Image", "name an image, such as %s", defaultImage)
	case o.hostname != "" && !hostName.MatchString(o.hostname):
		return problem.Invalid("--hostname", "want at most 64 letters, digits, dots, hyphens and underscores")
	}
	return checkWorkDir(o.workDir)
}

func checkWorkDir(dir string) error {
	if dir != "" && (!path.IsAbs(dir) || len(dir) > maxNameBytes || strings.ContainsRune(dir, 0)) {
		return problem.Invalid("--workdir", "want an absolute path of at most %d bytes", maxNameBytes)
	}
	return nil
}

// readLabels takes what a REST request can ask for and Docker has no flag for.
// No label reaches the engine, and none says whose a container is.
func (t *translation) readLabels() error {
	items := func(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }
	for _, name := range slices.Sorted(maps.Keys(t.order.labels)) {
		switch value := t.order.labels[name]; name {
		case "sallyport.profile":
			t.body.Profile = value
		case "sallyport.ttl":
			t.body.TTL = value
		case "sallyport.egress":
			t.body.Egress = items(value)
		case "sallyport.caches":
			t.body.Caches = items(value)
		default:
			if strings.HasPrefix(strings.ToLower(name), "sallyport.") {
				return problem.Invalid("--label", "%q is not one of sallyport.profile, sallyport.ttl, sallyport.egress and sallyport.caches", shorten(name))
			}
		}
	}
	return nil
}

func (t *translation) confinement() error {
	o, c := t.order, &t.body.Container
	c.User, c.Privileged, c.ReadOnly = ifSet(o.user), ifSet(o.privileged), ifSet(o.readOnly)
	c.CapAdd, c.Devices = o.capAdd, o.devices
	if len(o.capDrop) > 0 {
		c.CapDrop = o.capDrop
	}
	c.Namespaces = map[string]string{"pid": o.pid, "ipc": o.ipc, "uts": o.uts, "user": o.userns, "cgroup": o.cgroup}
	maps.DeleteFunc(c.Namespaces, func(_, mode string) bool { return mode == "" })
	tiers := map[string]string{"runc": runner.IsolationContainer, "runsc": runner.IsolationGVisor, "kata": runner.IsolationMicroVM}
	if c.Isolation = ifSet(tiers[o.runtime]); c.Isolation == nil && o.runtime != "" {
		t.unsupported.add("--runtime other than runc, runsc and kata")
	}
	for _, option := range o.securityOpts {
		t.securityOption(option)
	}
	return nil
}

// securityOption reads one as the engine does: "=" or else ":" ends its name, and a later one wins.
func (t *translation) securityOption(option string) {
	name, value, hasValue := strings.Cut(option, "=")
	if !hasValue {
		name, value, hasValue = strings.Cut(option, ":")
	}
	c := &t.body.Container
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

func (t *translation) network() error {
	o := t.order
	switch {
	case o.network != "" && o.network != "default":
		t.body.Container.Network = &o.network
	case o.networkDisabled:
		t.body.Container.Network = new("none")
	}
	if slices.ContainsFunc(o.networks, func(name string) bool { return name != "default" && name != o.network }) {
		t.unsupported.add("a further --network")
	}
	return nil
}

// complete settles the program as Docker does, from the order and the verified image.
func (o *order) complete(r *request.Request, image signing.Settings) error {
	if len(image.Entrypoint) > 0 && strings.HasPrefix(image.Entrypoint[0], guestFolder) {
		image.Entrypoint, image.Cmd = nil, nil // the guest runs already
	}
	entrypoint, cmd := o.entrypoint, o.cmd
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
	r.Facts.Program.WorkDir = path.Join("/", cmp.Or(o.workDir, image.WorkDir, runner.Workspace))
	return inFlags(r.SetCommand(slices.Concat(entrypoint, cmd)))
}

// guestFolder holds the guest in every container.
const guestFolder = "/.sallyport/"

// programRequest asks for a program in a container that exists.
func programRequest(args []string, workDir string, env map[string]string, tty bool) (request.Request, error) {
	var r request.Request
	r.Facts.Program.WorkDir, r.Facts.Program.TTY = path.Clean(workDir), tty
	for name, value := range env {
		if err := r.SetVariable(name, value); err != nil {
			return r, inFlags(err)
		}
	}
	err := r.SetCommand(args)
	return r, inFlags(err)
}
