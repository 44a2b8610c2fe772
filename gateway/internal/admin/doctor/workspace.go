package doctor

import (
	"context"
	_ "embed" // for the probe
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

//go:embed workspace_probe.py
var workspaceProbeSource string

func containment() []probeCheck {
	return []probeCheck{
		{"root", "root in a workspace is not the host's", engineFix},
		{"capabilities", "it has only a package manager's capabilities", engineFix},
		{"host", "it cannot read, write, signal or connect to a canary on the host", engineFix},
		{"neighbour", "it cannot read, write, signal or connect to a canary in another workspace", engineFix},
		{"mount", "mounting fails", engineFix},
		{"mknod", "making a device fails", engineFix},
		{"raw_disk", "it has no block device, so no disk's raw bytes", engineFix},
		{"disk", "the size of its disk is enforced", engineFix},
	}
}

// workspace tests what root in a workspace can reach, as a caller with the label workspace=true.
func (p Prober) workspace(ctx context.Context, tier string, required bool) []Finding {
	check := tier + ".workspace"
	p.Caller.Labels = WorkspaceLabels()
	var result sandboxes.Result
	err := p.withWorkspace(ctx, tier, func(neighbour string) (err error) {
		result, err = p.probeBeside(ctx, tier, neighbour)
		return err
	})
	if err == nil {
		names := map[string]string{check + ".root": runner.UnenforcedUserNamespace, check + ".disk": runner.UnenforcedDisk}
		return downgradeUnenforced(parseProbeOutput(check, containment(), result), names, result.Spec.Container.Unenforced,
			"this back end cannot enforce this, and accept_unenforced lists %s; the oci back end can")
	}
	if refusal, ok := errors.AsType[*problem.Error](err); ok && refusal.Code == client.CodeDenied {
		rules := strings.Join(policies.RuleIDs(refusal.Decision.Violations), ", ")
		return []Finding{Passed(check, "skipped: policy denies a workspace here, by %s (decision %s)", rules, refusal.Decision.ID)}
	}
	finding := Failed(check, "no probe ran: "+explain(err), "fix that, and run doctor again")
	if !required {
		finding.Status = Warn
	}
	return []Finding{finding}
}

// withWorkspace calls use with the id of a new workspace, which has the smallest disk.
func (p Prober) withWorkspace(ctx context.Context, tier string, use func(id string) error) error {
	allowed, err := p.Service.Gate.Allowance(ctx, p.Caller.Principal)
	if err != nil {
		return err
	}
	created, err := p.Service.Create(ctx, p.Caller, p.workspaceRequest(tier, allowed))
	if err != nil {
		return err
	}
	err = use(created.Sandbox.ID)
	return errors.Join(err, p.Service.Delete(context.WithoutCancel(ctx), p.Caller.Name, created.Sandbox.ID))
}

// probeBeside plants a canary in a workspace and one on the host, and runs the probe in a second workspace.
func (p Prober) probeBeside(ctx context.Context, tier, neighbour string) (result sandboxes.Result, err error) {
	planting, err := p.Service.Exec(ctx, p.Caller, neighbour, plantRequest(), sandboxes.Observer{})
	if err != nil {
		return result, err
	}
	var planted canary
	if json.Unmarshal(planting.Stdout, &planted) != nil {
		return result, fmt.Errorf("no canary was planted: %s", describeExit(planting))
	}
	err = withHostCanary(func(host canary) error {
		canaries, _ := json.Marshal(map[string]canary{"host": host, "neighbour": planted}) // it holds only strings and numbers
		request := p.containmentRequest(tier, string(canaries))
		return p.withWorkspace(ctx, tier, func(id string) (err error) {
			result, err = p.Service.Exec(ctx, p.Caller, id, request, sandboxes.Observer{})
			return err
		})
	})
	return result, err
}

func (p Prober) workspaceRequest(tier string, allowed policies.Allowance) client.Request {
	request := p.request(tier, "", allowed)
	request.Language, request.Profile, request.Limits.Disk = "", "workspace", "16MiB"
	request.TTL = milliseconds(min(300_000, allowed.Ceilings.TTLMS))
	return request
}

func plantRequest() client.Request { return callProbe("plant(sys.argv[1])", newCanaryName()) }

func (p Prober) containmentRequest(tier, canaries string) client.Request {
	request := callProbe("probe()")
	request.Env = p.env(tier, "DOCTOR_CANARIES", canaries)
	return request
}

// callProbe calls a function of workspace_probe.py.
func callProbe(call string, args ...string) client.Request {
	return client.Request{
		Command: append([]string{"python3", "-B", "-c", "import sys, workspace_probe; workspace_probe." + call}, args...),
		Files:   []client.File{{Path: "probe.py", Content: probeSource}, {Path: "workspace_probe.py", Content: workspaceProbeSource}},
	}
}
