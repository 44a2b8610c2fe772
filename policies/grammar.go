package policies

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// grammar says what a site's data file may hold. Its names and units are those of
// the REST request.
type grammar struct {
	site    site
	builtin map[string]string
}

func (g grammar) file() reader {
	words := list(scalar(plainText))
	return record(map[string]setting{
		"profiles":   {read: table(plainName, record(profileSettings()))},
		"base":       {read: record(baseSettings())},
		"doors":      {read: table(oneOf("rest", "mcp", "docker"), doorSettings())},
		"defaults":   {read: termSettings()},
		"labels":     {read: table(label, termSettings())},
		"principals": {read: table(plainName, termSettings())},
		"modes":      {read: members(g.mode)},
		"exceptions": {read: list(g.exception)},
		"builds":     {read: list(build)},
		"commands":   {read: record(map[string]setting{"allow": {read: list(scalar(programName))}, "deny": {read: list(scalar(programName))}})},
		"attestations": {read: record(map[string]setting{
			"builders": {read: words},
			"max_age":  {"max_age_ms", quantity(ParseDuration, 1)},
		})},
		"accept_unenforced": {read: list(scalar(oneOf("cgroup_namespace", "network", "pids", "tmpfs_options")))},
		"site":              {read: table(plainText, anything)},
	})
}

// ceilingSettings have the floors of the rules about limits.
func ceilingSettings() map[string]setting {
	return map[string]setting{
		"memory":     {"memory_bytes", quantity(ParseSize, 6<<20)},
		"swap":       {"swap_bytes", quantity(ParseSize, 0)},
		"cpus":       {"millicores", quantity(parseCPUs, 10)},
		"pids":       {"pids", quantity(parseCount, 1)},
		"cpu_time":   {"cpu_time_ms", quantity(ParseDuration, 1)},
		"timeout":    {"timeout_ms", quantity(ParseDuration, 1)},
		"open_files": {"open_files", quantity(parseCount, 8)},
		"ttl":        {"ttl_ms", quantity(ParseDuration, 1)},
	}
}

func baseSettings() map[string]setting {
	return map[string]setting{
		"isolation": {read: tier()},
		"output":    {"output_bytes", quantity(ParseSize, 1)},
		"collect":   {"collect_bytes", quantity(ParseSize, 1)},
		"transfer":  {"transfer_bytes", quantity(ParseSize, 1)},
		"ttl":       {"ttl_ms", quantity(ParseDuration, 1)},
		"idle":      {"idle_ms", quantity(ParseDuration, 0)},
	}
}

func profileSettings() map[string]setting {
	settings := ceilingSettings()
	maps.Copy(settings, baseSettings())
	settings["tmpfs"] = setting{"tmpfs_bytes", quantity(ParseSize, pageBytes)}
	settings["tmpfs_exec"] = setting{read: scalar(parseFlag)}
	return settings
}

func doorSettings() reader {
	base := baseSettings()
	return record(map[string]setting{"profile": {read: scalar(plainName)}, "ttl": base["ttl"], "idle": base["idle"]})
}

func termSettings() reader {
	return record(map[string]setting{
		"profile":           {read: scalar(plainName)},
		"profiles":          {read: list(scalar(plainText))},
		"ceilings":          {read: record(ceilingSettings())},
		"containers":        {read: quantity(parseCount, 0)},
		"memory":            {"memory_bytes", quantity(ParseSize, 6<<20)},
		"log_budget":        {"log_budget_bytes", quantity(ParseSize, 1<<10)},
		"uploads":           {read: scalar(oneOf(UploadsFull, UploadsDigest))},
		"rate":              {read: scalar(parseRate)},
		"burst":             {read: quantity(parseCount, 1)},
		"strict":            {read: scalar(parseFlag)},
		"isolation":         {read: tier()},
		"mounts":            {read: list(scalar(hostPath))},
		"egress":            {read: list(scalar(egressPattern))},
		"private_addresses": {read: list(scalar(addressRange))},
	})
}

func tier() reader { return scalar(oneOf("container", "gvisor", "microvm")) }

// build reads "npm run build", or the same as a list of words.
func build(node *yaml.Node) (any, error) {
	if node.Kind == yaml.SequenceNode && len(node.Content) > 0 {
		return list(scalar(plainText))(node)
	}
	return scalar(func(text string) ([]string, error) { return strings.Fields(text), nil })(node)
}

func neverRelaxed() []string {
	return []string{"image.verified", "isolation.enforced", "mounts.engine_socket", "mounts.state_folder", "namespaces.host", "policy.input", "privileges.privileged"}
}

// ruleID accepts the id of a built-in rule, or one that a site's rule could report.
func (g grammar) ruleID(id string) (string, error) {
	family, name, _ := strings.Cut(strings.ToLower(id), ".")
	for _, folder := range []string{"rules", "optional"} {
		if _, found := g.builtin[fmt.Sprintf("%s%s/%s/%s/%s.rego", builtinPrefix, folder, family, name, name)]; found {
			return family + "." + name, nil
		}
	}
	own, prefixed := strings.CutPrefix(id, "site.")
	for _, file := range g.site.names(ruleFile) {
		if text := g.site[file]; strings.Contains(text, strconv.Quote(id)) || prefixed && strings.Contains(text, own) {
			return id, nil
		}
	}
	return "", fmt.Errorf("there is no rule %q, built in or in this folder; check its spelling, or remove this setting", id)
}

func (g grammar) relaxableRule(id string) (string, error) {
	if slices.Contains(neverRelaxed(), strings.ToLower(id)) {
		return "", fmt.Errorf("the rule %s can never be relaxed; remove this setting", id)
	}
	return g.ruleID(id)
}

func (g grammar) mode(id string) (setting, error) {
	known, err := g.ruleID(id)
	return setting{known, scalar(func(text string) (string, error) {
		mode, err := oneOf("enforce", "warn", "off")(text)
		if err == nil && mode != "enforce" {
			_, err = g.relaxableRule(known)
		}
		return mode, err
	})}, err
}

func (g grammar) exception(node *yaml.Node) (any, error) {
	read, err := record(map[string]setting{
		"id":        {read: scalar(plainName)},
		"rule":      {read: scalar(g.relaxableRule)},
		"principal": {read: scalar(plainName)},
		"image":     {read: scalar(imageScope)},
		"reason":    {read: scalar(plainText)},
		"approver":  {read: scalar(plainText)},
		"expires":   {read: scalar(moment)},
	})(node)
	if err != nil {
		return nil, err
	}
	exception := read.(map[string]any)
	for _, required := range []string{"rule", "reason", "approver", "expires"} {
		if exception[required] == nil {
			return nil, lineError(node, "the exception has no %q; each needs a rule, a reason, an approver and an expiry", required)
		}
	}
	if exception["principal"] == nil && exception["image"] == nil {
		return nil, lineError(node, `the exception is unscoped; give it a "principal", an "image" or both`)
	}
	if exception["id"] == nil {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", exception))
		exception["id"] = fmt.Sprintf("exception-%x", sum[:6])
	}
	return exception, nil
}
