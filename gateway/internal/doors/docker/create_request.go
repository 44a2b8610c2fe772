package docker

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/portforward"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// createRequest is the body of a create call. Every field of Docker's is classified here:
// read into this struct, ignored as harmless, or named as unsupported.
type createRequest struct {
	image, hostname, user, workDir string
	entrypoint, cmd, env           []string
	labels                         map[string]string
	tty, openStdin, stdinOnce      bool
	attachIn, attachOut, attachErr bool
	size                           sandboxes.TerminalSize
	stopSignal                     string
	stopTimeout                    *int32
	autoRemove                     bool
	logDriver                      string

	// docker-py names the runtime at the top level.
	runtime, topRuntime           string
	network                       string
	networks                      []string
	networkDisabled               bool
	privileged, readOnly          bool
	capAdd, capDrop, securityOpts []string
	pid, ipc, uts, userns, cgroup string
	devices                       []string

	binds   []string
	mounts  []mount
	tmpfs   map[string]string
	volumes map[string]struct{}

	shmSize     int64
	storageOpts map[string]string

	ports []portBinding
	// published is where the proxy listened for the latest run.
	published atomic.Pointer[[]portforward.Mapping]

	memory, memorySwap, pids      int64
	nanoCPUs, cpuQuota, cpuPeriod int64
	ulimits                       []ulimit

	unsupported unsupported
}

type mount struct {
	kind, source, target string
	readOnly             bool
	size, mode           int64
	options              [][]string
}

type ulimit struct {
	name       string
	soft, hard int64
}

// settingsOf returns the request that a container was created with.
func settingsOf(sandbox *sandboxes.Sandbox) *createRequest {
	return sandbox.Template.(*createRequest)
}

func (r *createRequest) config() fields {
	no := r.unsupported.option
	return fields{
		"Image": text(&r.image), "Hostname": text(&r.hostname), "User": text(&r.user), "WorkingDir": text(&r.workDir),
		"Entrypoint": words(&r.entrypoint), "Cmd": words(&r.cmd), "Env": texts(&r.env), "Labels": textMap(&r.labels),
		"Tty": boolean(&r.tty), "OpenStdin": boolean(&r.openStdin), "StdinOnce": boolean(&r.stdinOnce),
		"AttachStdin": boolean(&r.attachIn), "AttachStdout": boolean(&r.attachOut), "AttachStderr": boolean(&r.attachErr),
		"StopSignal": text(&r.stopSignal), "StopTimeout": into(&r.stopTimeout, "a whole number"),
		"NetworkDisabled": boolean(&r.networkDisabled), "Volumes": into(&r.volumes, "an object of objects"),
		"Runtime": text(&r.topRuntime),

		"HostConfig":       r.hostConfig().read,
		"NetworkingConfig": fields{"EndpointsConfig": r.readEndpoints}.read,
		"Healthcheck": fields{
			"Test": r.readHealthTest, "Interval": no("--health-interval"), "Timeout": no("--health-timeout"), "Retries": no("--health-retries"),
			"StartPeriod": no("--health-start-period"), "StartInterval": no("--health-start-interval"),
		}.read,
		"Domainname": no("--domainname"), "MacAddress": no("--mac-address"),

		// These describe an image, and dockerode repeats the query's two parameters here.
		"ExposedPorts": ignored, "ArgsEscaped": ignored, "OnBuild": ignored, "Shell": ignored, "name": ignored, "platform": ignored,
	}
}

func (r *createRequest) hostConfig() fields {
	no := r.unsupported.option
	return fields{
		"AutoRemove": boolean(&r.autoRemove), "ConsoleSize": consoleSize(&r.size),
		"NetworkMode": text(&r.network), "Runtime": text(&r.runtime),
		"Privileged": boolean(&r.privileged), "ReadonlyRootfs": boolean(&r.readOnly),
		"CapAdd": words(&r.capAdd), "CapDrop": words(&r.capDrop), "SecurityOpt": texts(&r.securityOpts),
		"PidMode": text(&r.pid), "IpcMode": text(&r.ipc), "UTSMode": text(&r.uts), "UsernsMode": text(&r.userns), "CgroupnsMode": text(&r.cgroup),
		"Binds": texts(&r.binds), "Tmpfs": textMap(&r.tmpfs), "Mounts": list(&r.mounts, r.mountFields),
		"ShmSize": integer(&r.shmSize), "StorageOpt": textMap(&r.storageOpts), "PortBindings": r.readPorts,
		"LogConfig":     fields{"Type": text(&r.logDriver), "Config": no("--log-opt")}.read,
		"RestartPolicy": fields{"Name": no("--restart", `"no"`), "MaximumRetryCount": no("--restart")}.read,
		"Devices": list(&r.devices, func(path *string) fields {
			return fields{"PathOnHost": text(path), "PathInContainer": ignored, "CgroupPermissions": ignored}
		}),

		"PublishAllPorts": no("--publish-all"), "Links": no("--link"), "ExtraHosts": no("--add-host"),
		"Dns": no("--dns"), "DnsOptions": no("--dns-option"), "DnsSearch": no("--dns-search"),
		"VolumeDriver": no("--volume-driver"), "VolumesFrom": no("--volumes-from"),
		"Annotations": no("--annotation"), "GroupAdd": no("--group-add"), "Sysctls": no("--sysctl"), "OomScoreAdj": no("--oom-score-adj"),
		"Cgroup": no("HostConfig.Cgroup"), "CgroupParent": no("--cgroup-parent"), "Isolation": no("--isolation", `"default"`),
		"DeviceCgroupRules": no("--device-cgroup-rule"), "DeviceRequests": no("--gpus"),
		"MaskedPaths":   r.unsupported.unlessNull("--security-opt systempaths"),
		"ReadonlyPaths": r.unsupported.unlessNull("--security-opt systempaths"),

		// The client writes this file itself, and the guest is always the container's init.
		"ContainerIDFile": ignored, "Init": ignored,

		// Docker's Resources are embedded in HostConfig.
		"Memory": integer(&r.memory), "MemorySwap": integer(&r.memorySwap), "PidsLimit": integer(&r.pids),
		"NanoCpus": integer(&r.nanoCPUs), "CpuQuota": integer(&r.cpuQuota), "CpuPeriod": integer(&r.cpuPeriod),
		"Ulimits": list(&r.ulimits, func(u *ulimit) fields {
			return fields{"Name": text(&u.name), "Soft": integer(&u.soft), "Hard": integer(&u.hard)}
		}),

		"MemoryReservation": no("--memory-reservation"), "MemorySwappiness": no("--memory-swappiness", "-1"), "OomKillDisable": no("--oom-kill-disable"),
		"KernelMemory": no("--kernel-memory"), "KernelMemoryTCP": no("HostConfig.KernelMemoryTCP"),
		"CpuShares": no("--cpu-shares"), "CpuRealtimePeriod": no("--cpu-rt-period"), "CpuRealtimeRuntime": no("--cpu-rt-runtime"),
		"CpusetCpus": no("--cpuset-cpus"), "CpusetMems": no("--cpuset-mems"), "CpuCount": no("--cpu-count"), "CpuPercent": no("--cpu-percent"),
		"BlkioWeight": no("--blkio-weight"), "BlkioWeightDevice": no("--blkio-weight-device"),
		"BlkioDeviceReadBps": no("--device-read-bps"), "BlkioDeviceWriteBps": no("--device-write-bps"),
		"BlkioDeviceReadIOps": no("--device-read-iops"), "BlkioDeviceWriteIOps": no("--device-write-iops"),
		"IOMaximumIOps": no("--io-maxiops"), "IOMaximumBandwidth": no("--io-maxbandwidth"),
	}
}

func (r *createRequest) mountFields(m *mount) fields {
	no := r.unsupported.option
	return fields{
		"Type": text(&m.kind), "Source": text(&m.source), "Target": text(&m.target), "ReadOnly": boolean(&m.readOnly),
		"TmpfsOptions": fields{"SizeBytes": integer(&m.size), "Mode": integer(&m.mode), "Options": into(&m.options, "an array of arrays of strings")}.read,
		"BindOptions": fields{
			"Propagation": no("--mount bind-propagation", `"private"`, `"rprivate"`), "CreateMountpoint": no("--mount bind-create-src"),
			"ReadOnlyNonRecursive": no("--mount bind-recursive"), "ReadOnlyForceRecursive": no("--mount bind-recursive"),
			"NonRecursive": ignored, // no bind mount is recursive
		}.read,
		"VolumeOptions": no("--mount volume options"), "ImageOptions": no("--mount image options"), "ClusterOptions": no("--mount cluster options"),
		"Consistency": ignored, // it means nothing on Linux
	}
}

func (r *createRequest) readEndpoints(at string, value jsontext.Value) error {
	var networks map[string]jsontext.Value
	if err := into(&networks, "an object")(at, value); err != nil {
		return err
	}
	if len(networks) > maxItems {
		return problem.Invalid(at, "want at most %d networks", maxItems)
	}
	settings := fields{}
	for name := range strings.FieldsSeq(`IPAMConfig Links Aliases MacAddress DriverOpts GwPriority NetworkID EndpointID
		Gateway IPAddress IPPrefixLen IPv6Gateway GlobalIPv6Address GlobalIPv6PrefixLen DNSNames`) {
		settings[name] = r.unsupported.option("addresses, aliases and options of --network")
	}
	r.networks = slices.Sorted(maps.Keys(networks))
	for _, name := range r.networks {
		if err := settings.read(at+"/"+problem.Shorten(name), networks[name]); err != nil {
			return err
		}
	}
	return nil
}

// readHealthTest lets only --no-healthcheck pass, since health checks are always off.
func (r *createRequest) readHealthTest(at string, value jsontext.Value) error {
	var test []string
	err := texts(&test)(at, value)
	if len(test) > 0 && test[0] != "NONE" {
		r.unsupported.add("--health-cmd")
	}
	return err
}

func consoleSize(target *sandboxes.TerminalSize) reader {
	return func(at string, value jsontext.Value) error {
		if isEmpty(value) {
			return nil
		}
		return into(target, "a height and a width")(at, value)
	}
}
