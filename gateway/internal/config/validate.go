package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
)

var tiers = []string{runner.IsolationContainer, runner.IsolationGVisor, runner.IsolationMicroVM}

// validation collects every invalid setting, so that one start reports them all.
type validation struct{ problems []error }

func (v *validation) require(ok bool, format string, args ...any) {
	if !ok {
		v.problems = append(v.problems, fmt.Errorf(format, args...))
	}
}

// requireRuntimes checks a setting that maps tiers to what runs them.
func (v *validation) requireRuntimes(key string, runtimes map[string]string, what string) {
	for _, tier := range slices.Sorted(maps.Keys(runtimes)) {
		runtime := runtimes[tier]
		v.require(slices.Contains(tiers, tier), "%s: unknown key %q; the tiers are %s", key, tier, strings.Join(tiers, ", "))
		v.require(runtime != "", "%s.%s: name %s", key, tier, what)
		v.require(runtime == "" || tier == runner.IsolationContainer || runtime != runtimes[runner.IsolationContainer],
			"%s.%s: %q is the container tier's runtime, which would weaken this tier without warning", key, tier, runtime)
	}
}

// Validate reports every invalid setting.
func (c *Config) Validate() error {
	var v validation
	_, _, err := net.SplitHostPort(c.Listen)
	v.require(err == nil, "listen: %q is not HOST:PORT", c.Listen)
	v.require((c.TLS.Cert == "") == (c.TLS.Key == ""), "tls: set both cert and key")
	c.validatePools(&v)
	v.require(slices.Contains(tiers, c.Isolation.Default), "isolation.default: %q is not one of %s", c.Isolation.Default, strings.Join(tiers, ", "))
	v.requireRuntimes("isolation.runtimes", c.Isolation.Runtimes, "a runtime of the engine")
	v.require(c.Capacity.Containers > 0, "capacity.containers: must be at least 1")
	v.require(c.Capacity.Memory >= 0 && c.Capacity.Disk >= 0 && c.Capacity.Queue >= 0, "capacity: memory, disk and queue cannot be negative")
	v.require(c.Capacity.QueueWait > 0, "capacity.queue_wait: must be more than 0")
	for _, name := range slices.Sorted(maps.Keys(c.Languages)) {
		language := c.Languages[name]
		v.require(name == strings.ToLower(name), "languages.%s: write the name in lower case", name)
		v.require(len(language.Command) > 0, "languages.%s.command: name the interpreter, such as [ruby]", name)
		v.require(filepath.IsLocal(language.File) && path.Base(language.File) == language.File, "languages.%s.file: give a bare file name, such as main.rb", name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Caches)) {
		v.require(filepath.IsAbs(c.Caches[name].Source), "caches.%s.source: give an absolute path on the host", name)
		v.require(path.IsAbs(c.Caches[name].Target), "caches.%s.target: give an absolute path in the container", name)
	}
	validateIssuers(&v, c.OIDC)
	c.MCP.validate(&v)
	c.E2B.validate(&v)
	c.Policy.validate(&v)
	c.validateBackend(&v)
	c.Kubernetes.validate(&v)
	c.Replica.validate(&v)
	c.Audit.validate(&v)
	c.Egress.validate(&v)
	c.validateSecrets(&v)
	c.Approvals.validate(&v)
	c.Database.validate(&v)
	return errors.Join(v.problems...)
}
