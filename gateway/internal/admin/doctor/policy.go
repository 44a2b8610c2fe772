package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
)

// Prober sends the doctor's requests through the gate.
type Prober struct {
	Service *sandboxes.Service
	Caller  admission.Caller
	// Image is the sandbox image, which has Python.
	Image string
	// Kernel is the release of the kernel under the engine, or those of a cluster's nodes with spaces between.
	Kernel string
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
