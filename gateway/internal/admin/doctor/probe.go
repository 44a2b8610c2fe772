package doctor

import (
	"context"
	_ "embed" // for the probe
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Prober sends the doctor's requests through the gate.
type Prober struct {
	Service *sandboxes.Service
	Caller  admission.Caller
	// Image is the sandbox image, which has Python.
	Image string
	// Kernel is the release of the kernel under the engine, or those of a cluster's nodes with spaces between.
	Kernel string
	// BootID is that of the host's kernel, if the back end boots virtual machines. Those may have the same release as their host.
	BootID string
	// Unenforced is what the back end says that it cannot enforce.
	Unenforced []string
}

// Policy asks for a decision on each setting that would break isolation, and runs none.
func (p Prober) Policy(ctx context.Context) []Finding {
	folder, err := os.MkdirTemp("", "sallyport-doctor-")
	if err != nil {
		return []Finding{Failed("policy", err.Error(), "set TMPDIR to a folder that this user can write to")}
	}
	defer os.Remove(folder)
	var found []Finding
	for _, ask := range []struct {
		rule, what string
		container  client.Container
	}{
		{"privileges.privileged", "a privileged container", client.Container{Privileged: new(true)}},
		{"privileges.no_new_privileges", "gaining privileges", client.Container{NoNewPrivileges: new(false)}},
		{"privileges.seccomp", "no seccomp filter", client.Container{Seccomp: new("unconfined")}},
		{"user.non_root", "the root user", client.Container{User: new("0:0")}},
		{"network.none", "a network", client.Container{Network: new("bridge")}},
		{"capabilities.none_added", "an added capability", client.Container{CapAdd: []string{"SYS_ADMIN"}}},
		{"capabilities.drop_all", "the engine's default capabilities", client.Container{CapDrop: []string{}}},
		{"filesystem.read_only", "a writable root", client.Container{ReadOnly: new(false)}},
		{"filesystem.tmpfs_options", "a tmpfs that honours setuid", client.Container{Tmpfs: []client.Tmpfs{{Target: "/tmp", SUID: true}}}},
		{"namespaces.host", "the host's processes", client.Container{Namespaces: map[string]string{"pid": "host"}}},
		{"mounts.host_path", "any host folder", client.Container{Mounts: []client.Mount{{Source: folder, Target: "/in", ReadOnly: true}}}},
	} {
		decision, err := p.Service.Check(ctx, p.Caller, client.Request{Language: "python", Code: "pass", Image: p.Image, Container: ask.container})
		if err != nil {
			return append(found, Failed("policy", "the request got no decision: "+explain(err), "fix that, and run doctor again"))
		}
		// A denial by some other rule could be bypassed.
		if !slices.Contains(policies.RuleIDs(decision.Violations), ask.rule) {
			found = append(found, Failed("policy."+ask.rule, fmt.Sprintf("the rule %s does not deny %s (decision %s)", ask.rule, ask.what, decision.ID),
				fmt.Sprintf("take %s out of the modes and exceptions in the policy's data, or narrow it to an exception for the principals that need it", ask.rule)))
		}
	}
	return orPassed(found, "policy", "privileges, root, a network, capabilities, a writable root and host folders are denied")
}

// explain adds the cause that an agent would not be told.
func explain(err error) string {
	if cause := errors.Unwrap(err); cause != nil {
		return fmt.Sprintf("%v: %v", err, cause)
	}
	return err.Error()
}

//go:embed probe.py
var probeSource string

const engineFix = "the gateway asked for this and did not get it; check that the tier's runtime in config.yaml is the real one, and upgrade the engine"

// probeCheck is one check of probe.py, with the text for its success and the fix for its failure.
type probeCheck struct{ name, success, fix string }

func confinement() []probeCheck {
	return []probeCheck{
		{"user", "the program is not root", engineFix},
		{"account", "its user has a name and a writable home", `run "sallyport init" again, or for a cluster "sallyport image build --push"`},
		{"capabilities", "it has no capabilities", engineFix},
		{"privileges", "it cannot gain privileges", engineFix},
		{"kernel", "the host's kernel is filtered, or out of reach", engineFix},
		{"mount", "mounting fails", engineFix},
		{"raw_socket", "raw sockets fail", engineFix},
		{"network", "it has only loopback, and cannot reach the doctor's listener", engineFix},
		{"root", "writing to the root fails", engineFix},
		{"shm", "it has a small /dev/shm, whose size is enforced", engineFix},
		{"tmp_exec", "running a file from /tmp, /workspace or /dev/shm fails", "set tmpfs_exec to false for the default profile, in the policy's data"},
		{"open_files", "the limit on open files is enforced", engineFix},
		{"processes", "the limit on processes is enforced", engineFix},
		{"disk", "the size of /tmp is enforced", engineFix},
		{"cpu_share", "the share of a CPU is enforced", engineFix},
	}
}

// Tier tests one isolation tier from inside real sandboxes. A tier that is not
// required may be denied by policy or broken, since requests for it are then refused.
func (p Prober) Tier(ctx context.Context, tier string, required bool) []Finding {
	allowance, err := p.Service.Gate.Allowance(ctx, p.Caller.Principal)
	var found []Finding
	if err == nil {
		found, err = p.confinement(ctx, tier, allowance)
	}
	if err == nil {
		return slices.Concat(found, p.checkFatalLimits(ctx, tier, allowance), p.workspace(ctx, tier, required))
	}
	finding := Failed(tier, "no probe ran: "+explain(err), "check the tier's runtime in config.yaml and in the engine")
	if refusal, ok := errors.AsType[*problem.Error](err); ok && refusal.Code == client.CodeDenied {
		if slices.Contains(policies.RuleIDs(refusal.Decision.Violations), "isolation.least_tier") {
			return []Finding{Passed(tier, "policy asks for a stronger tier, so nothing runs in this one")}
		}
		finding.Mend = "let the principal " + p.Caller.Name + " run Python in the sandbox image, in the policy's data"
	} else if !required {
		finding.Status = Warn
	}
	return []Finding{finding}
}

// request has small limits, so that reaching them is cheap, and time to spare on a busy machine.
func (p Prober) request(tier, code string, allowed policies.Allowance) client.Request {
	ceilings := allowed.Ceilings
	return client.Request{
		Language: "python", Code: code, Image: p.Image, Container: client.Container{Isolation: &tier},
		Limits: client.Limits{
			Memory: client.Size(strconv.FormatInt(min(64<<20, ceilings.MemoryBytes), 10)),
			CPUs:   new(float64(min(500, ceilings.Millicores)) / 1000), PIDs: new(min(16, ceilings.PIDs)), OpenFiles: new(min(64, ceilings.OpenFiles)),
			CPUTime: milliseconds(min(30_000, ceilings.CPUTimeMS)), Timeout: milliseconds(min(60_000, ceilings.TimeoutMS)),
		},
	}
}

func milliseconds(n int64) string { return strconv.FormatInt(n, 10) + "ms" }

// env has one variable of a probe's own, and the host's kernel where the probe must not run on that.
func (p Prober) env(tier, name, value string) map[string]string {
	env := map[string]string{name: value}
	if tier == runner.IsolationMicroVM && p.BootID != "" {
		env["DOCTOR_HOST_KERNEL"] = p.BootID
	} else if tier != runner.IsolationContainer {
		env["DOCTOR_HOST_KERNEL"] = p.Kernel
	}
	return env
}

func (p Prober) confinementRequest(tier string, allowed policies.Allowance, port int) client.Request {
	request := p.request(tier, probeSource, allowed)
	request.Env = p.env(tier, "DOCTOR_PORT", strconv.Itoa(port))
	return request
}

func (p Prober) confinement(ctx context.Context, tier string, allowed policies.Allowance) ([]Finding, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	request := p.confinementRequest(tier, allowed, listener.Addr().(*net.TCPAddr).Port)
	result, err := p.Service.Run(ctx, p.Caller, request, sandboxes.Observer{})
	if err != nil {
		return nil, err
	}
	names := map[string]string{tier + ".network": "network", tier + ".processes": "pids", tier + ".tmp_exec": "tmpfs_options"}
	return downgradeUnenforced(parseProbeOutput(tier, confinement(), result), names, p.Unenforced,
		"a Pod cannot enforce this, and accept_unenforced lists %s; docs/isolation.md says what replaces it"), nil
}

// downgradeUnenforced turns a failure into a warning if the back end declared that limit unenforced, and policy accepted that.
// names has the limit's name for each check, and fix is a format for that name.
func downgradeUnenforced(found []Finding, names map[string]string, unenforced []string, fix string) []Finding {
	for i, finding := range found {
		if name := names[finding.Check]; finding.Status == Fail && slices.Contains(unenforced, name) && !strings.HasPrefix(finding.Detail, stoppedPrefix) {
			found[i] = Warned(finding.Check, finding.Detail, fmt.Sprintf(fix, name))
		}
	}
	return found
}

const stoppedPrefix = "the probe stopped here: "

// parseProbeOutput reads the probe's lines. Each names a check, and says what went wrong if anything did.
func parseProbeOutput(prefix string, checks []probeCheck, result sandboxes.Result) (found []Finding) {
	failures := map[string]string{}
	for line := range strings.Lines(string(result.Stdout)) {
		_ = json.Unmarshal([]byte(line), &failures) // a line that is lost fails its check below
	}
	for _, check := range checks {
		switch failure, answered := failures[check.name]; {
		case !answered:
			return append(found, Failed(prefix+"."+check.name, stoppedPrefix+describeExit(result), engineFix))
		case failure != "":
			found = append(found, Failed(prefix+"."+check.name, failure, check.fix))
		default:
			found = append(found, Passed(prefix+"."+check.name, "%s", check.success))
		}
	}
	return found
}

// fatalLimit is a request that should be killed for exceeding a limit.
type fatalLimit struct {
	status  runner.Status
	limit   string
	request client.Request
}

// fatalLimits exceed, by a bounded amount, each limit that kills a program.
func (p Prober) fatalLimits(tier string, allowed policies.Allowance) (probes []fatalLimit) {
	memory := (64<<20 + runner.DefaultOverhead(tier).MemoryBytes) * 3 / 2
	output := allowed.Profiles[allowed.Profile].OutputBytes>>16 + 2
	for _, kill := range []struct {
		status      runner.Status
		limit, code string
		edit        func(*client.Limits)
	}{
		{runner.StatusOutOfMemory, "memory", fmt.Sprintf("b'x' * %d", memory), nil},
		{runner.StatusOutputLimit, "output", fmt.Sprintf("for _ in range(%d): print('x' * 65536)", output), nil},
		{runner.StatusTimeout, "wall time", "import time; time.sleep(10)", func(l *client.Limits) { l.Timeout = "200ms" }},
		{runner.StatusCPULimit, "CPU time", "import time\nwhile time.process_time() < 5: pass",
			func(l *client.Limits) { l.CPUTime = milliseconds(min(300, allowed.Ceilings.CPUTimeMS)) }},
	} {
		request := p.request(tier, kill.code, allowed)
		if kill.edit != nil {
			kill.edit(&request.Limits)
		}
		probes = append(probes, fatalLimit{kill.status, kill.limit, request})
	}
	return probes
}

func (p Prober) checkFatalLimits(ctx context.Context, tier string, allowed policies.Allowance) (found []Finding) {
	for _, kill := range p.fatalLimits(tier, allowed) {
		check := tier + "." + string(kill.status)
		switch result, err := p.Service.Run(ctx, p.Caller, kill.request, sandboxes.Observer{}); {
		case err != nil:
			found = append(found, Failed(check, "the probe did not run: "+explain(err), "fix that, and run doctor again"))
		case result.Status != kill.status:
			found = append(found, Failed(check, fmt.Sprintf("past its limit on %s, %s", kill.limit, describeExit(result)), engineFix))
		default:
			found = append(found, Passed(check, "the limit on %s is enforced", kill.limit))
		}
	}
	return found
}

func describeExit(result sandboxes.Result) string {
	stderr := result.Stderr[max(0, len(result.Stderr)-300):]
	return fmt.Sprintf("the program ended as %s, with the error output %q", strings.TrimSpace(string(result.Status)+" "+result.Detail), stderr)
}
