package site

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// settingsDocument is what a site's data file may hold. Its YAML names and units are those of the
// REST request, and its JSON form is what Rego sees. A field is a pointer where 0 or false is a choice.
type settingsDocument struct {
	datafile.Position
	Profiles   map[string]profileSettings   `yaml:"profiles" keys:"name" json:"profiles,omitzero"`
	Base       baseSettings                 `yaml:"base" json:"base,omitzero"`
	Doors      map[string]doorSettings      `yaml:"doors" keys:"door" json:"doors,omitzero"`
	Defaults   principalSettings            `yaml:"defaults" json:"defaults,omitzero"`
	Labels     map[string]principalSettings `yaml:"labels" keys:"label" json:"labels,omitzero"`
	Principals map[string]principalSettings `yaml:"principals" keys:"name" json:"principals,omitzero"`
	Modes      map[string]string            `yaml:"modes" keys:"rule" parse:"mode" json:"modes,omitzero"`
	Exceptions []exceptionSettings          `yaml:"exceptions" json:"exceptions,omitzero"`
	Builds     []buildCommand               `yaml:"builds" json:"builds,omitzero"`

	Commands struct {
		Allow []string `yaml:"allow" parse:"program" json:"allow,omitzero"`
		Deny  []string `yaml:"deny" parse:"program" json:"deny,omitzero"`
	} `yaml:"commands" json:"commands,omitzero"`
	Content struct {
		DenyImports []string `yaml:"deny_imports" parse:"module" json:"deny_imports,omitzero"`
	} `yaml:"content" json:"content,omitzero"`
	Attestations struct {
		Builders []string `yaml:"builders" parse:"text" json:"builders,omitzero"`
		MaxAge   int64    `yaml:"max_age" parse:"duration" json:"max_age_ms,omitzero"`
	} `yaml:"attestations" json:"attestations,omitzero"`
	AcceptUnenforced []string       `yaml:"accept_unenforced" parse:"unenforced" json:"accept_unenforced,omitzero"`
	Site             map[string]any `yaml:"site" json:"site,omitzero"`
}

type limitSettings struct {
	Memory    int64  `yaml:"memory" parse:"memory" json:"memory_bytes,omitzero"`
	Swap      *int64 `yaml:"swap" parse:"size or 0" json:"swap_bytes,omitzero"`
	CPUs      int64  `yaml:"cpus" parse:"cpus" json:"millicores,omitzero"`
	PIDs      int64  `yaml:"pids" parse:"count" json:"pids,omitzero"`
	CPUTime   int64  `yaml:"cpu_time" parse:"duration" json:"cpu_time_ms,omitzero"`
	Timeout   int64  `yaml:"timeout" parse:"duration" json:"timeout_ms,omitzero"`
	OpenFiles int64  `yaml:"open_files" parse:"open files" json:"open_files,omitzero"`
	Disk      *int64 `yaml:"disk" parse:"disk" json:"disk_bytes,omitzero"`
}

type ceilingSettings struct {
	limitSettings
	TTL int64 `yaml:"ttl" parse:"duration" json:"ttl_ms,omitzero"`
}

type lifetimeSettings struct {
	TTL  int64  `yaml:"ttl" parse:"duration" json:"ttl_ms,omitzero"`
	Idle *int64 `yaml:"idle" parse:"duration or 0" json:"idle_ms,omitzero"`
}

type baseSettings struct {
	lifetimeSettings
	Isolation string `yaml:"isolation" parse:"tier" json:"isolation,omitzero"`
	Output    int64  `yaml:"output" parse:"size" json:"output_bytes,omitzero"`
	Collect   int64  `yaml:"collect" parse:"size" json:"collect_bytes,omitzero"`
	Transfer  int64  `yaml:"transfer" parse:"size" json:"transfer_bytes,omitzero"`
}

type profileSettings struct {
	limitSettings
	baseSettings
	Tmpfs     int64 `yaml:"tmpfs" parse:"tmpfs" json:"tmpfs_bytes,omitzero"`
	TmpfsExec *bool `yaml:"tmpfs_exec" json:"tmpfs_exec,omitzero"`
	Root      *bool `yaml:"root" json:"root,omitzero"`
	CutOutput *bool `yaml:"cut_output" json:"cut_output,omitzero"`
}

type doorSettings struct {
	lifetimeSettings
	Profile string `yaml:"profile" parse:"name" json:"profile,omitzero"`
}

type principalSettings struct {
	Profile          string           `yaml:"profile" parse:"name" json:"profile,omitzero"`
	Profiles         []string         `yaml:"profiles" parse:"text" json:"profiles,omitzero"`
	Ceilings         *ceilingSettings `yaml:"ceilings" json:"ceilings,omitzero"`
	Containers       *int64           `yaml:"containers" parse:"count or 0" json:"containers,omitzero"`
	Memory           int64            `yaml:"memory" parse:"memory" json:"memory_bytes,omitzero"`
	Disk             *int64           `yaml:"disk" parse:"disk" json:"disk_bytes,omitzero"`
	LogBudget        int64            `yaml:"log_budget" parse:"log budget" json:"log_budget_bytes,omitzero"`
	Uploads          string           `yaml:"uploads" parse:"uploads" json:"uploads,omitzero"`
	Rate             float64          `yaml:"rate" parse:"rate" json:"rate,omitzero"`
	Burst            int64            `yaml:"burst" parse:"count" json:"burst,omitzero"`
	Strict           *bool            `yaml:"strict" json:"strict,omitzero"`
	Workspace        *bool            `yaml:"workspace" json:"workspace,omitzero"`
	Ports            *bool            `yaml:"ports" json:"ports,omitzero"`
	Isolation        string           `yaml:"isolation" parse:"tier" json:"isolation,omitzero"`
	Mounts           []string         `yaml:"mounts" parse:"host path" json:"mounts,omitzero"`
	Egress           egressSettings   `yaml:"egress" json:"egress,omitzero"`
	Secrets          []string         `yaml:"secrets" parse:"secret" json:"secrets,omitzero"`
	PrivateAddresses []string         `yaml:"private_addresses" parse:"address range" json:"private_addresses,omitzero"`
	Budget           *budgetSettings  `yaml:"budget" json:"budget,omitzero"`
	// RequestRules are made from Egress.
	RequestRules []policies.RequestRules `json:"request_rules,omitzero"`
}

type budgetSettings struct {
	Runs        *int64 `yaml:"runs" parse:"count or 0" json:"runs,omitzero"`
	CPUTime     *int64 `yaml:"cpu_time" parse:"duration or 0" json:"cpu_time_ms,omitzero"`
	EgressBytes *int64 `yaml:"egress_bytes" parse:"size or 0" json:"egress_bytes,omitzero"`
	Per         int64  `yaml:"per" parse:"period" json:"per_ms,omitzero"`
}

type exceptionSettings struct {
	datafile.Position
	ID        string `yaml:"id" parse:"name" json:"id"`
	Rule      string `yaml:"rule" parse:"rule" json:"rule"`
	Principal string `yaml:"principal" parse:"name" json:"principal,omitzero"`
	Image     string `yaml:"image" parse:"image" json:"image,omitzero"`
	Reason    string `yaml:"reason" parse:"text" json:"reason"`
	Approver  string `yaml:"approver" parse:"text" json:"approver"`
	Expires   string `yaml:"expires" parse:"time" json:"expires"`
}

// check does what the parsers of single values cannot.
func (s *settingsDocument) check(d *datafile.Decoder) {
	for _, id := range neverRelaxed() {
		if mode, set := s.Modes[id]; set && mode != "enforce" {
			d.Fail(s.At("modes", id), cannotRelax, id)
		}
	}
	s.Defaults.RequestRules = s.Defaults.Egress.requestRules(d)
	for _, group := range []map[string]principalSettings{s.Labels, s.Principals} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			terms := group[name]
			terms.RequestRules = terms.Egress.requestRules(d)
			group[name] = terms
		}
	}
	for i := range s.Exceptions {
		s.Exceptions[i].check(d)
	}
}

// check also gives an exception with no id one that is derived from its content.
func (e *exceptionSettings) check(d *datafile.Decoder) {
	if slices.Contains(neverRelaxed(), e.Rule) {
		d.Fail(e.At("rule"), cannotRelax, e.Rule)
	}
	content := map[string]string{
		"rule": e.Rule, "principal": e.Principal, "image": e.Image,
		"reason": e.Reason, "approver": e.Approver, "expires": e.Expires,
	}
	maps.DeleteFunc(content, func(_, value string) bool { return value == "" })
	for _, required := range []string{"rule", "reason", "approver", "expires"} {
		if content[required] == "" {
			d.Fail(e.At(), "the exception has no %q; each needs a rule, a reason, an approver and an expiry", required)
		}
	}
	if e.Principal == "" && e.Image == "" {
		d.Fail(e.At(), `the exception is unscoped; give it a "principal", an "image" or both`)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	e.ID = cmp.Or(e.ID, fmt.Sprintf("exception-%x", sum[:6]))
}

const cannotRelax = "the rule %s can never be relaxed; remove this setting"

func neverRelaxed() []string {
	return []string{"image.verified", "isolation.enforced", "mounts.engine_socket", "mounts.state_folder", "namespaces.host", "policy.input", "privileges.privileged"}
}
