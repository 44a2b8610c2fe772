package policies

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/open-policy-agent/opa/v1/ast"
)

// What the log keeps of a principal's uploads.
const (
	UploadsFull   = "full"
	UploadsDigest = "digest"
)

// defaultLogBudget applies under a stored revision or a bundle whose data has no log_budget.
const defaultLogBudget = 4 << 30

// Allowance is the quotas and limits that the policy's data gives one principal. It holds no host path, so it may
// be shown to that principal. Its maps and slices are shared: do not change them.
type Allowance struct {
	RatePerSecond float64 `json:"rate"`
	Burst         int     `json:"burst"`
	// Containers is how many runs and sandboxes it may hold at once.
	Containers int64 `json:"containers"`
	// MemoryBytes is the most memory that its containers may hold together. 0 means the gateway's default share.
	MemoryBytes int64 `json:"memory_bytes"`
	// DiskBytes is the most that its disks and snapshots may take together. 0 means the gateway's default share.
	DiskBytes int64 `json:"disk_bytes"`
	// LogBudgetBytes is how much it may add to the log in 24 hours. It is never 0.
	LogBudgetBytes int64 `json:"log_budget_bytes"`
	// Uploads is UploadsFull or UploadsDigest.
	Uploads string `json:"uploads"`
	// Profile is what a REST run that names none gets, and SandboxProfile what a sandbox gets. Profiles are those that it may name.
	Profile        string            `json:"profile"`
	SandboxProfile string            `json:"sandbox_profile"`
	Profiles       map[string]Limits `json:"profiles"`
	Ceilings       Limits            `json:"ceilings"`
	// Isolation is the minimum tier in Profile. It is empty if the data sets none, and the gateway's default tier is then the minimum.
	Isolation string `json:"isolation"`
	// Egress holds "host:port" and "*.domain:port" patterns.
	Egress []string `json:"egress"`
	// RequestRules limit the requests to some of those hosts. All that are for a host must allow a request.
	RequestRules []RequestRules `json:"request_rules,omitempty"`
	// Secrets are the names that its requests may give as secrets.
	Secrets []string `json:"secrets,omitempty"`
	// Ports says that its sandboxes may name ports.
	Ports bool `json:"ports"`
	// Strict says that its requests must set their limits and hardening explicitly.
	Strict bool `json:"strict"`
	// Budgets are its own, and those that it shares with the other holders of a label. Each must have room.
	Budgets []Budget `json:"budgets,omitempty"`
}

// Limits are the quantities of a profile, or the ceilings on them.
type Limits struct {
	MemoryBytes   int64 `json:"memory_bytes"`
	SwapBytes     int64 `json:"swap_bytes"`
	Millicores    int64 `json:"millicores"`
	PIDs          int64 `json:"pids"`
	CPUTimeMS     int64 `json:"cpu_time_ms"`
	TimeoutMS     int64 `json:"timeout_ms"`
	OpenFiles     int64 `json:"open_files"`
	TTLMS         int64 `json:"ttl_ms"`
	IdleMS        int64 `json:"idle_ms,omitempty"`
	TmpfsBytes    int64 `json:"tmpfs_bytes,omitempty"`
	OutputBytes   int64 `json:"output_bytes,omitempty"`
	CollectBytes  int64 `json:"collect_bytes,omitempty"`
	TransferBytes int64 `json:"transfer_bytes,omitempty"`
	DiskBytes     int64 `json:"disk_bytes,omitempty"`
	// These are a profile's switches.
	TmpfsExec bool `json:"tmpfs_exec,omitempty"`
	Root      bool `json:"root,omitempty"`
	CutOutput bool `json:"cut_output,omitempty"`
}

// Allowance returns a principal's quotas and limits. The answer is cached.
func (r *Revision) Allowance(ctx context.Context, who Principal) (Allowance, error) {
	key := who.Name
	if len(who.Labels) > 0 {
		key += fmt.Sprintf("\x00%q", who.Labels) // fmt sorts the keys
	}
	allowance, found := r.allowances.Get(key)
	if found {
		return allowance, nil
	}
	s, err := r.engine.begin(ctx)
	if err != nil {
		return Allowance{}, err
	}
	defer s.end()
	principal := r.codec.encode(reflect.ValueOf(who))
	input := ast.NewObject(ast.Item(ast.StringTerm("principal"), principal), ast.Item(ast.StringTerm("door"), ast.StringTerm("rest")))
	if err := r.query(s, s.allowance, input, &allowance); err != nil {
		return Allowance{}, fmt.Errorf("evaluating the policy: %w", err)
	}
	allowance.LogBudgetBytes = cmp.Or(allowance.LogBudgetBytes, defaultLogBudget)
	allowance.Uploads = cmp.Or(allowance.Uploads, UploadsFull)
	allowance.SandboxProfile = cmp.Or(allowance.SandboxProfile, allowance.Profile)
	r.allowances.Add(key, allowance)
	return allowance, nil
}
