package config

import (
	"maps"
	"slices"
)

// The back ends that run sandboxes on this machine.
const (
	BackendDocker = "docker"
	BackendOCI    = "oci"
)

// Launcher says how the oci back end reaches its launcher.
type Launcher struct {
	// Socket is where one listens. If it is empty, root starts a launcher of its own, and others use the default socket.
	Socket string `yaml:"socket"`
	// DataDir and Runtimes, which maps a tier to a program, are for a launcher that root starts.
	DataDir  string            `yaml:"data_dir"`
	Runtimes map[string]string `yaml:"runtimes"`
}

func (c *Config) validateBackend(v *validation) {
	v.require(slices.Contains([]string{"", BackendDocker, BackendOCI}, c.Backend), "backend: %q is neither %s nor %s", c.Backend, BackendOCI, BackendDocker)
	v.require(c.Backend != BackendOCI || !c.Kubernetes.Enabled(), "backend: %s runs sandboxes on this machine; remove it, or the kubernetes section", BackendOCI)
	l := c.Launcher
	v.require(l.Socket == "" || l.DataDir == "" && len(l.Runtimes) == 0, "launcher: the launcher at socket takes its data folder and runtimes from its own flags")
	for _, tier := range slices.Sorted(maps.Keys(l.Runtimes)) {
		v.require(slices.Contains(tiers, tier), "launcher.runtimes: unknown key %q; the tiers are container, gvisor and microvm", tier)
		v.require(l.Runtimes[tier] != "", "launcher.runtimes.%s: name a program", tier)
	}
}
