package site

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sallyport-dev/sallyport/policies/internal/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// settingsDocument is what a site's data file may hold. Its YAML names and units are those of the
// REST request, and its JSON form is what Rego sees. A field is a pointer where 0 or false is a choice.
type settingsDocument struct {
	Profiles   datafile.Located[map[string]profileSettings]   `yaml:"profiles" json:"profiles,omitzero"`
	Base       baseSettings                                   `yaml:"base" json:"base,omitzero"`
	Doors      datafile.Located[map[string]doorSettings]      `yaml:"doors" json:"doors,omitzero"`
	Defaults   principalSettings                              `yaml:"defaults" json:"defaults,omitzero"`
	Labels     datafile.Located[map[string]principalSettings] `yaml:"labels" json:"labels,omitzero"`
	Principals datafile.Located[map[string]principalSettings] `yaml:"principals" json:"principals,omitzero"`
	Modes      datafile.Located[map[string]ruleMode]          `yaml:"modes" json:"modes,omitzero"`
	Exceptions []datafile.Located[exceptionSettings]          `yaml:"exceptions" json:"exceptions,omitzero"`
	Builds     []buildCommand                                 `yaml:"builds" json:"builds,omitzero"`
	Commands   commandSettings                                `yaml:"commands" json:"commands,omitzero"`

	Attestations     attestationSettings `yaml:"attestations" json:"attestations,omitzero"`
	AcceptUnenforced []unenforcedName    `yaml:"accept_unenforced" json:"accept_unenforced,omitzero"`
	Site             map[string]any      `yaml:"site" json:"site,omitzero"`
}

type commandSettings struct {
	Allow []programName `yaml:"allow" json:"allow,omitzero"`
	Deny  []programName `yaml:"deny" json:"deny,omitzero"`
}

type attestationSettings struct {
	Builders []plainText      `yaml:"builders" json:"builders,omitzero"`
	MaxAge   positiveDuration `yaml:"max_age" json:"max_age_ms,omitzero"`
}

type limitSettings struct {
	Memory    memorySize       `yaml:"memory" json:"memory_bytes,omitzero"`
	Swap      *anySize         `yaml:"swap" json:"swap_bytes,omitzero"`
	CPUs      cpuCount         `yaml:"cpus" json:"millicores,omitzero"`
	PIDs      positiveCount    `yaml:"pids" json:"pids,omitzero"`
	CPUTime   positiveDuration `yaml:"cpu_time" json:"cpu_time_ms,omitzero"`
	Timeout   positiveDuration `yaml:"timeout" json:"timeout_ms,omitzero"`
	OpenFiles fileCount        `yaml:"open_files" json:"open_files,omitzero"`
}

type ceilingSettings struct {
	limitSettings `yaml:",inline"`
	TTL           positiveDuration `yaml:"ttl" json:"ttl_ms,omitzero"`
}

type lifetimeSettings struct {
	TTL  positiveDuration `yaml:"ttl" json:"ttl_ms,omitzero"`
	Idle *anyDuration     `yaml:"idle" json:"idle_ms,omitzero"`
}

type baseSettings struct {
	lifetimeSettings `yaml:",inline"`
	Isolation        tierName     `yaml:"isolation" json:"isolation,omitzero"`
	Output           positiveSize `yaml:"output" json:"output_bytes,omitzero"`
	Collect          positiveSize `yaml:"collect" json:"collect_bytes,omitzero"`
	Transfer         positiveSize `yaml:"transfer" json:"transfer_bytes,omitzero"`
}

type profileSettings struct {
	limitSettings `yaml:",inline"`
	baseSettings  `yaml:",inline"`
	Tmpfs         tmpfsSize `yaml:"tmpfs" json:"tmpfs_bytes,omitzero"`
	TmpfsExec     *bool     `yaml:"tmpfs_exec" json:"tmpfs_exec,omitzero"`
}

type doorSettings struct {
	lifetimeSettings `yaml:",inline"`
	Profile          exactName `yaml:"profile" json:"profile,omitzero"`
}

type principalSettings struct {
	Profile          exactName        `yaml:"profile" json:"profile,omitzero"`
	Profiles         []plainText      `yaml:"profiles" json:"profiles,omitzero"`
	Ceilings         *ceilingSettings `yaml:"ceilings" json:"ceilings,omitzero"`
	Containers       *anyCount        `yaml:"containers" json:"containers,omitzero"`
	Memory           memorySize       `yaml:"memory" json:"memory_bytes,omitzero"`
	LogBudget        logBudgetSize    `yaml:"log_budget" json:"log_budget_bytes,omitzero"`
	Uploads          uploadsMode      `yaml:"uploads" json:"uploads,omitzero"`
	Rate             requestRate      `yaml:"rate" json:"rate,omitzero"`
	Burst            positiveCount    `yaml:"burst" json:"burst,omitzero"`
	Strict           *bool            `yaml:"strict" json:"strict,omitzero"`
	Isolation        tierName         `yaml:"isolation" json:"isolation,omitzero"`
	Mounts           []hostPath       `yaml:"mounts" json:"mounts,omitzero"`
	Egress           []egressPattern  `yaml:"egress" json:"egress,omitzero"`
	PrivateAddresses []addressRange   `yaml:"private_addresses" json:"private_addresses,omitzero"`
}

type exceptionSettings struct {
	ID        exactName  `yaml:"id" json:"id"`
	Rule      string     `yaml:"rule" json:"rule"`
	Principal exactName  `yaml:"principal" json:"principal,omitzero"`
	Image     imageScope `yaml:"image" json:"image,omitzero"`
	Reason    plainText  `yaml:"reason" json:"reason"`
	Approver  plainText  `yaml:"approver" json:"approver"`
	Expires   timestamp  `yaml:"expires" json:"expires"`
}

// check does what the fields' types cannot: it checks the keys that a site chooses, and the rules that it names.
func (d *settingsDocument) check(rules knownRules) error {
	problems := []error{
		checkKeys(&d.Profiles, datafile.ParseName), checkKeys(&d.Doors, datafile.ParseDoor), checkKeys(&d.Labels, parseLabel),
		checkKeys(&d.Principals, datafile.ParseName),
		checkKeys(&d.Modes, func(id string) (string, error) { return rules.parseID(id, d.Modes.Value[id] != "enforce") }),
	}
	for i := range d.Exceptions {
		problems = append(problems, checkException(&d.Exceptions[i], rules))
	}
	return cmp.Or(problems...)
}

// checkKeys replaces each key of a mapping by its parsed form.
func checkKeys[V any](mapping *datafile.Located[map[string]V], parse func(string) (string, error)) error {
	if mapping.Value == nil {
		return nil
	}
	parsed := map[string]V{}
	for _, written := range slices.Sorted(maps.Keys(mapping.Value)) {
		key, err := parse(written)
		if _, twice := parsed[key]; twice {
			err = fmt.Errorf("%q is set twice; keep one", written)
		}
		if err != nil {
			return mapping.ErrorAt(written, err)
		}
		parsed[key] = mapping.Value[written]
	}
	mapping.Value = parsed
	return nil
}

// checkException also gives an exception with no id one that is derived from its content.
func checkException(located *datafile.Located[exceptionSettings], rules knownRules) (err error) {
	e := &located.Value
	if e.Rule != "" {
		if e.Rule, err = rules.parseID(e.Rule, true); err != nil {
			return located.ErrorAt("rule", err)
		}
	}
	content := map[string]string{
		"rule": e.Rule, "principal": string(e.Principal), "image": string(e.Image),
		"reason": string(e.Reason), "approver": string(e.Approver), "expires": string(e.Expires),
	}
	maps.DeleteFunc(content, func(_, value string) bool { return value == "" })
	for _, required := range []string{"rule", "reason", "approver", "expires"} {
		if content[required] == "" {
			return located.ErrorAt(required, fmt.Errorf("the exception has no %q; each needs a rule, a reason, an approver and an expiry", required))
		}
	}
	if e.Principal == "" && e.Image == "" {
		return located.ErrorAt("principal", errors.New(`the exception is unscoped; give it a "principal", an "image" or both`))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", content))
	e.ID = cmp.Or(e.ID, exactName(fmt.Sprintf("exception-%x", sum[:6])))
	return nil
}

func neverRelaxed() []string {
	return []string{"image.verified", "isolation.enforced", "mounts.engine_socket", "mounts.state_folder", "namespaces.host", "policy.input", "privileges.privileged"}
}

// knownRules is the Rego of a revision, by path: the built-in rules and the site's.
type knownRules map[string]string

// parseID accepts the id of a built-in rule, or one that a site's rule could report.
func (rules knownRules) parseID(id string, toRelax bool) (string, error) {
	if toRelax && slices.Contains(neverRelaxed(), strings.ToLower(id)) {
		return "", fmt.Errorf("the rule %s can never be relaxed; remove this setting", id)
	}
	family, name, _ := strings.Cut(strings.ToLower(id), ".")
	for _, folder := range []string{"rules", "optional"} {
		if _, found := rules[fmt.Sprintf("%s%s/%s/%s/%s.rego", source.BuiltinPrefix, folder, family, name, name)]; found {
			return family + "." + name, nil
		}
	}
	own, prefixed := strings.CutPrefix(id, "site.")
	for file, text := range rules {
		if strings.HasPrefix(file, source.SitePrefix) && (strings.Contains(text, strconv.Quote(id)) || prefixed && strings.Contains(text, own)) {
			return id, nil
		}
	}
	return "", fmt.Errorf("there is no rule %q, built in or in this folder; check its spelling, or remove this setting", id)
}
