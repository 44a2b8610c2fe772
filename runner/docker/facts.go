package docker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// factsTTL is how long a start uses the cached answer to "docker info".
	factsTTL = 30 * time.Second
	// minAPIVersion is that of Docker 20.10. An older one ignores fields that we rely on.
	minAPIVersion = "1.41"
	// zstdVersion is the first Docker that unpacks zstd layers.
	zstdVersion = "23"
	// fastNetworkAPI is that of Docker 28, which sets up a network without a slow hook.
	fastNetworkAPI = "1.48"
)

// engineFacts is what "docker info" reports.
type engineFacts struct {
	runner.Facts
	Version, APIVersion, CgroupVersion, CgroupDriver string
	CPUs                                             int
	Rootless, Podman                                 bool
	// Unconfined says that a container gets no seccomp filter unless it asks for one.
	Unconfined bool
	fetched    time.Time
}

// Assumed returns the facts that are known without asking an engine.
func Assumed(o Options) runner.Facts {
	facts := runner.FactsForTiers(func(tier string) bool { return o.Runtimes[tier] != "" })
	facts.UserNamespace, facts.KeptDisks = runner.UserNamespaceHost, keptTiers()
	if at, _ := findEndpoint(o.Host, slog.New(slog.DiscardHandler)); at.host != "" { // Open reports what is wrong
		facts.Sockets = sockets(at.host, system.Info{})
	}
	return facts
}

// Facts implements [runner.Backend].
func (e *Engine) Facts(ctx context.Context) (runner.Facts, error) {
	facts, err := e.fetchFacts(ctx)
	return facts.Facts, err
}

func (e *Engine) fetchFacts(ctx context.Context) (engineFacts, error) {
	return shareCall(ctx, e, "facts", callTimeout, func(ctx context.Context) (engineFacts, error) {
		info, err := e.api.Info(ctx)
		if err != nil {
			return engineFacts{}, e.wrapError("reading the engine's info", err)
		}
		version, err := e.api.ServerVersion(ctx)
		if err != nil {
			return engineFacts{}, e.wrapError("reading the engine's version", err)
		}
		api, host := e.api.ClientVersion(), e.endpoint.address()
		facts := engineFacts{Version: info.ServerVersion, APIVersion: api, CgroupVersion: info.CgroupVersion, CgroupDriver: info.CgroupDriver,
			Rootless: slices.Contains(info.SecurityOptions, "name=rootless"), fetched: time.Now()}
		facts.Facts = runner.FactsForTiers(func(tier string) bool {
			_, has := info.Runtimes[e.runtimes[tier]]
			return has
		})
		facts.Arch, facts.MemoryBytes, facts.Kernel = imageArch(info.Architecture), info.MemTotal, info.KernelVersion
		facts.NoZstd = versions.LessThan(info.ServerVersion, zstdVersion) && versions.LessThanOrEqualTo(api, minAPIVersion)
		facts.DataDir, facts.Lacks, facts.Sockets = info.DockerRootDir, missingFeatures(info, api), sockets(host, info)
		facts.UserNamespace, facts.KeptDisks, facts.CPUs = runner.UserNamespaceHost, keptTiers(), info.NCPU
		if facts.Rootless || slices.Contains(info.SecurityOptions, "name=userns") {
			facts.UserNamespace = runner.UserNamespaceShared
		}
		if e.endpoint.plain() {
			facts.PlainAddress = host
		}
		facts.Unconfined = slices.Contains(seccompOptions(info), "profile=unconfined")
		if facts.Podman = isPodman(version); facts.Podman {
			facts.Lacks = []string{podmanLacks}
		}
		e.facts.Store(&facts)
		return facts, nil
	})
}

// Diagnose implements [runner.Backend].
func (e *Engine) Diagnose(ctx context.Context, defaultTier string) (runner.Facts, []runner.Diagnosis) {
	ctx, cancel := context.WithTimeout(ctx, diagnoseTimeout)
	defer cancel()
	facts, err := e.fetchFacts(ctx)
	if err != nil {
		return runner.Facts{}, []runner.Diagnosis{{Check: "engine", Detail: err.Error(),
			Fix: fmt.Sprintf("start Docker at %s, and let this user reach it; or name another in engine.host in config.yaml, DOCKER_HOST or a Docker context", e.endpoint)}}
	}
	if len(facts.Lacks) > 0 {
		fix := `use Docker 20.10 or later with seccomp, on cgroup v2 or with swapaccount=1; "docker info" lists what is missing`
		if facts.Podman {
			fix = podmanFix
		}
		return runner.Facts{}, []runner.Diagnosis{{Check: "engine", Detail: "the engine lacks " + strings.Join(facts.Lacks, ", "), Fix: fix}}
	}
	found := []runner.Diagnosis{{Check: "engine",
		Detail: fmt.Sprintf("Docker %s on cgroup v%s, with the tiers %s, at %s", facts.Version, facts.CgroupVersion, strings.Join(facts.Tiers, ", "), e.endpoint)}}
	if facts.isSnap() {
		found = append(found, runner.Diagnosis{Check: "engine.snap", Detail: snapDetail, Fix: snapFix, Warning: true})
	}
	if !slices.Contains(facts.Tiers, defaultTier) {
		found = append(found, runner.Diagnosis{Check: "engine.tier",
			Detail: fmt.Sprintf("the engine has no runtime %q for the default tier, %s", e.runtimes[defaultTier], defaultTier),
			Fix:    `add it to the engine's runtimes, or choose another tier with "sallyport init --isolation"`})
	}
	return facts.Facts, found
}

// Watch returns at once. A container with no network interface needs no canary.
func (*Engine) Watch(context.Context, runner.AdmitCanary) {}

func (e *Engine) cachedFacts(ctx context.Context) (engineFacts, error) {
	if facts := e.facts.Load(); facts != nil && time.Since(facts.fetched) < factsTTL {
		return *facts, nil
	}
	return e.fetchFacts(ctx)
}

// seccompOptions returns nil if the engine cannot filter system calls.
func seccompOptions(info system.Info) []string {
	for _, option := range info.SecurityOptions {
		if fields := strings.Split(option, ","); fields[0] == "name=seccomp" {
			return fields
		}
	}
	return nil
}

func missingFeatures(info system.Info, api string) []string {
	return runner.Unmet([]runner.Requirement{
		{Reason: "the API of Docker 20.10 or later", Met: versions.GreaterThanOrEqualTo(api, minAPIVersion)},
		{Reason: "Linux containers", Met: info.OSType == "linux"},
		{Reason: "a seccomp filter", Met: seccompOptions(info) != nil},
		{Reason: "control groups", Met: info.CgroupDriver != "none"},
		{Reason: "memory limits", Met: info.MemoryLimit},
		{Reason: "swap limits", Met: info.SwapLimit},
		{Reason: "CPU limits", Met: info.CPUCfsQuota && info.CPUCfsPeriod},
		{Reason: "process limits", Met: info.PidsLimit},
	})
}

// imageArch translates the kernel's name of an architecture to an image's.
func imageArch(kernel string) string {
	return cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}[kernel], kernel)
}

func sockets(host string, info system.Info) []string {
	var given []string
	if path, ok := strings.CutPrefix(host, "unix://"); ok {
		given = append(given, path)
	}
	if info.Containerd != nil && info.Containerd.Address != "" {
		given = append(given, info.Containerd.Address)
	}
	paths := []string{}
	for _, path := range given {
		if absolute, err := filepath.Abs(path); err == nil {
			path = absolute
		}
		paths = append(paths, path)
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, resolved)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
