package docker

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// order is the body of a create call. Every field of Docker's is classified here:
// read into the order, ignored as harmless, or named as unsupported.
type order struct {
	image, hostname, user, workDir string
	entrypoint, cmd, env           []string
	labels                         map[string]string
	tty, openStdin, stdinOnce      bool
	attachIn, attachOut, attachErr bool
	size                           [2]uint16
	stopSignal                     string
	stopTimeout                    *int32
	autoRemove                     bool
	logDriver                      string

	network, runtime              string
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

func decodeOrder(body []byte) (*order, error) {
	o := &order{}
	return o, o.config().decode(body)
}

func (o *order) config() fields {
	no := o.unsupported.option
	return fields{
		"Image": text(&o.image), "Hostname": text(&o.hostname), "User": text(&o.user), "WorkingDir": text(&o.workDir),
		"Entrypoint": words(&o.entrypoint), "Cmd": words(&o.cmd), "Env": texts(&o.env), "Labels": textMap(&o.labels),
		"Tty": boolean(&o.tty), "OpenStdin": boolean(&o.openStdin), "StdinOnce": boolean(&o.stdinOnce),
		"AttachStdin": boolean(&o.attachIn), "AttachStdout": boolean(&o.attachOut), "AttachStderr": boolean(&o.attachErr),
		"StopSignal": text(&o.stopSignal), "StopTimeout": into(&o.stopTimeout, "a whole number"),
		"NetworkDisabled": boolean(&o.networkDisabled), "Volumes": into(&o.volumes, "an object of objects"),

		"HostConfig":       o.hostConfig().read,
		"NetworkingConfig": fields{"EndpointsConfig": o.readEndpoints}.read,
		"Healthcheck": fields{
			"Test": o.readHealthTest, "Interval": no("--health-interval"), "Timeout": no("--health-timeout"), "Retries": no("--health-retries"),
			"StartPeriod": no("--health-start-period"), "StartInterval": no("--health-start-interval"),
		}.read,
		"Domainname": no("--domainname"), "MacAddress": no("--mac-address"),

		// These describe an image, and dockerode repeats the query's two parameters here.
		"ExposedPorts": ignored, "ArgsEscaped": ignored, "OnBuild": ignored, "Shell": ignored, "name": ignored, "platform": ignored,
	}
}

func (o *order) hostConfig() fields {
	no := o.unsupported.option
	f := fields{
		"AutoRemove": boolean(&o.autoRemove), "ConsoleSize": consoleSize(&o.size),
		"NetworkMode": text(&o.network), "Runtime": text(&o.runtime),
		"Privileged": boolean(&o.privileged), "ReadonlyRootfs": boolean(&o.readOnly),
		"CapAdd": words(&o.capAdd), "CapDrop": words(&o.capDrop), "SecurityOpt": texts(&o.securityOpts),
		"PidMode": text(&o.pid), "IpcMode": text(&o.ipc), "UTSMode": text(&o.uts), "UsernsMode": text(&o.userns), "CgroupnsMode": text(&o.cgroup),
		"Binds": texts(&o.binds), "Tmpfs": textMap(&o.tmpfs), "Mounts": list(&o.mounts, o.mountFields),
		"LogConfig":     fields{"Type": text(&o.logDriver), "Config": no("--log-opt")}.read,
		"RestartPolicy": fields{"Name": no("--restart", `"no"`), "MaximumRetryCount": no("--restart")}.read,
		"Devices": list(&o.devices, func(path *string) fields {
			return fields{"PathOnHost": text(path), "PathInContainer": ignored, "CgroupPermissions": ignored}
		}),

		"PortBindings": no("--publish"), "PublishAllPorts": no("--publish-all"), "Links": no("--link"), "ExtraHosts": no("--add-host"),
		"Dns": no("--dns"), "DnsOptions": no("--dns-option"), "DnsSearch": no("--dns-search"),
		"VolumeDriver": no("--volume-driver"), "VolumesFrom": no("--volumes-from"), "StorageOpt": no("--storage-opt"), "ShmSize": no("--shm-size"),
		"Annotations": no("--annotation"), "GroupAdd": no("--group-add"), "Sysctls": no("--sysctl"), "OomScoreAdj": no("--oom-score-adj"),
		"Cgroup": no("HostConfig.Cgroup"), "CgroupParent": no("--cgroup-parent"), "Isolation": no("--isolation", `"default"`),
		"DeviceCgroupRules": no("--device-cgroup-rule"), "DeviceRequests": no("--gpus"),
		"MaskedPaths":   o.unsupported.unlessNull("--security-opt systempaths"),
		"ReadonlyPaths": o.unsupported.unlessNull("--security-opt systempaths"),

		// The client writes this file itself, and the guest is always the container's init.
		"ContainerIDFile": ignored, "Init": ignored,
	}
	maps.Copy(f, o.resources())
	return f
}

func (o *order) resources() fields {
	no := o.unsupported.option
	return fields{
		"Memory": integer(&o.memory), "MemorySwap": integer(&o.memorySwap), "PidsLimit": integer(&o.pids),
		"NanoCpus": integer(&o.nanoCPUs), "CpuQuota": integer(&o.cpuQuota), "CpuPeriod": integer(&o.cpuPeriod),
		"Ulimits": list(&o.ulimits, func(u *ulimit) fields {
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

func (o *order) mountFields(m *mount) fields {
	no := o.unsupported.option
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

func (o *order) readEndpoints(at string, value jsontext.Value) error {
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
		settings[name] = o.unsupported.option("addresses, aliases and options of --network")
	}
	o.networks = slices.Sorted(maps.Keys(networks))
	for _, name := range o.networks {
		if err := settings.read(at+"/"+shorten(name), networks[name]); err != nil {
			return err
		}
	}
	return nil
}

// readHealthTest lets only --no-healthcheck pass, since health checks are always off.
func (o *order) readHealthTest(at string, value jsontext.Value) error {
	var test []string
	err := texts(&test)(at, value)
	if len(test) > 0 && test[0] != "NONE" {
		o.unsupported.add("--health-cmd")
	}
	return err
}

func consoleSize(target *[2]uint16) reader {
	return func(at string, value jsontext.Value) error {
		if isEmpty(value) {
			return nil
		}
		return into(target, "a height and a width")(at, value)
	}
}
