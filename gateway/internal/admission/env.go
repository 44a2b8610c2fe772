package admission

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

// maxRememberedBytes bounds the values that a sandbox remembers of its programs' variables. The oldest go first.
const maxRememberedBytes = 256 << 10

// commitVariables returns what the log keeps of the variables that a caller set.
func commitVariables(env map[string]string) (variables []audit.Variable) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		salt := make([]byte, audit.SaltSize)
		_, _ = rand.Read(salt) // it never fails
		variables = append(variables, audit.Variable{Name: name, SizeBytes: len(env[name]), Salt: salt, Commitment: audit.Commit(salt, []byte(env[name]))})
	}
	return variables
}

// secrets returns a matcher for the values that must not reach the log through this grant's output: the
// request's, its sandbox's, and those of earlier programs there, which may have left them in a file.
func (g *Grant) secrets(ctx context.Context) (*matcher, error) {
	values := slices.Collect(maps.Values(g.eval.req.Env))
	if c := g.eval.req.in; c != nil {
		known, all := c.remember(nil), c.remember(values)
		if err := c.saveSecrets(slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(known, value) })); err != nil {
			return nil, err
		}
		values = append(all, values...)
	}
	if g.Spec().Program.TTY {
		for _, value := range values {
			values = append(values, strings.ReplaceAll(value, "\n", "\r\n"))
		}
	}
	slices.Sort(values)
	values, size := slices.Compact(values), 0
	for _, value := range values {
		size += matcherBytesPerByte * len(value)
	}
	// A small matcher is within what any request may use, and never waits.
	if size > requestOverhead*4 {
		if err := g.reserve(ctx, size); err != nil {
			return nil, err
		}
	}
	return newMatcher(values), nil
}

// remember adds the values of a program's variables to the container's, and returns them all.
func (c *Container) remember(values []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Ended() == "" {
		for _, value := range values {
			if len(value) >= minMaskedBytes && !slices.Contains(c.secrets, value) {
				c.secrets = append(c.secrets, value)
			}
		}
	}
	// The values of the create request are always kept.
	all, keep := slices.AppendSeq(slices.Clone(c.secrets), maps.Values(c.env)), len(c.secrets)
	// A value counts as 64 bytes at least, which keeps the list short.
	for size := 0; keep > 0 && size < maxRememberedBytes; keep-- {
		size += max(len(c.secrets[keep-1]), 64)
	}
	c.secrets = slices.Delete(c.secrets, 0, keep)
	return all
}

// environment layers the gateway's defaults, the image's variables, the sandbox's and the request's.
// It has every name, but [evaluation.completeEnvironment] sets the values that depend on policy.
func (r *evaluation) environment() map[string]string {
	env := map[string]string{
		"PATH": shell.DefaultPath,
		"HOME": shell.DefaultHome,
		"LANG": "C.UTF-8",
		// Buffered output would be lost when a limit kills the program.
		"PYTHONUNBUFFERED":        "1",
		"PYTHONDONTWRITEBYTECODE": "1",
	}
	if r.req.Facts.Program.TTY {
		env["TERM"] = "xterm"
	}
	if home := r.sandboxHome(); home != "" {
		env["HOME"] = home
	}
	given := r.givenEnvironment()
	maps.Copy(env, given)
	if len(r.req.Facts.Program.Egress) > 0 {
		// The image's own proxy cannot be reached.
		maps.Copy(env, proxyVariables())
		maps.Copy(env, r.callerEnvironment())
	}
	for name := range r.derivedVariables(given, runner.Spec{}) {
		env[name] = given[name]
	}
	for name := range r.secretVariables {
		env[name] = ""
	}
	return env
}

// completeEnvironment sets the variables whose values depend on the spec that policy chose.
func (r *evaluation) completeEnvironment() {
	given := r.givenEnvironment()
	maps.Copy(r.env, r.derivedVariables(given, r.input.Spec))
	if _, set := given["HOME"]; !set && r.input.Spec.Program.User != "" && r.sandboxHome() == "" {
		r.env["HOME"] = "" // the guest finds the user's own
	}
}

// sandboxHome is [SandboxOptions.Home], for a program that names no user of its own.
func (r *evaluation) sandboxHome() string {
	if r.req.in == nil || r.req.Facts.Program.User != "" {
		return ""
	}
	return r.req.in.Options.Home
}

// derivedVariables returns the variables that are worked out from a spec. Their names do not depend on it.
func (r *evaluation) derivedVariables(given map[string]string, spec runner.Spec) map[string]string {
	switch r.req.action {
	case policies.ActionRun, policies.ActionCreate, policies.ActionStart, policies.ActionExec, policies.ActionWarm:
	default:
		return nil // no program starts, and each name would be stored with the decision
	}
	env := cpuVariables(given, spec.Container)
	if len(r.req.Facts.Program.Egress) > 0 {
		maps.Copy(env, proxyOptions(given, spec.Container))
	}
	if len(r.opened) > 0 {
		maps.Copy(env, trustVariables(r.imageEnvironment(), given))
		env["JAVA_TOOL_OPTIONS"] = javaTrustOption + " " + env["JAVA_TOOL_OPTIONS"]
	}
	return env
}

// cpuVariables tell libraries how many CPUs the container has, since they would start a thread for each of the host's.
func cpuVariables(given map[string]string, container runner.Container) map[string]string {
	names := []string{"OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT"}
	if _, set := given["OMP_NUM_THREADS"]; !set {
		// Each of these would override the count that was given.
		names = append(names, "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_MAX_THREADS")
	}
	env := map[string]string{}
	for _, name := range names {
		if _, set := given[name]; !set {
			env[name] = strconv.FormatInt(container.CPUs(), 10)
		}
	}
	return env
}

// givenEnvironment layers the image's variables and the caller's.
func (r *evaluation) givenEnvironment() map[string]string {
	env := r.imageEnvironment()
	maps.Copy(env, r.callerEnvironment())
	return env
}

// callerEnvironment layers the sandbox's variables and the request's.
func (r *evaluation) callerEnvironment() map[string]string {
	env := map[string]string{}
	if r.req.in != nil {
		maps.Copy(env, r.req.in.variables())
	}
	maps.Copy(env, r.req.Env)
	return env
}

func (r *evaluation) imageEnvironment() map[string]string {
	if r.image == nil {
		return map[string]string{}
	}
	return parseEnvironment(r.image.Settings.Env)
}

func parseEnvironment(pairs []string) map[string]string {
	env := map[string]string{}
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}
