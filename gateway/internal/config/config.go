// Package config reads a state folder's config.yaml. A key that it does not know
// is an error, so that a misspelt safeguard is never silently off.
package config

import (
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// Config is the content of config.yaml. Paths in it are relative to the state folder.
type Config struct {
	Listen     string              `yaml:"listen"`
	TLS        TLS                 `yaml:"tls"`
	OIDC       []Issuer            `yaml:"oidc"`
	MCP        MCP                 `yaml:"mcp"`
	E2B        E2B                 `yaml:"e2b"`
	Pool       int                 `yaml:"pool"`
	Pools      []Pool              `yaml:"pools"`
	Backend    string              `yaml:"backend"`
	Launcher   Launcher            `yaml:"launcher"`
	Engine     Engine              `yaml:"engine"`
	Kubernetes Kubernetes          `yaml:"kubernetes"`
	Image      Image               `yaml:"image"`
	Isolation  Isolation           `yaml:"isolation"`
	Capacity   Capacity            `yaml:"capacity"`
	Languages  map[string]Language `yaml:"languages"`
	Caches     map[string]Cache    `yaml:"caches"`
	Secrets    map[string]Secret   `yaml:"secrets"`
	Policy     Policy              `yaml:"policy"`
	Database   Database            `yaml:"database"`
	Replica    Replica             `yaml:"replica"`
	Audit      Audit               `yaml:"audit"`
	Egress     Egress              `yaml:"egress"`
	Approvals  Approvals           `yaml:"approvals"`
}

// TLS names the server's certificate chain and key, in PEM.
type TLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Engine says where Docker is. An empty host means the engine that the docker CLI would use.
type Engine struct {
	Host string `yaml:"host"`
	// PlainNetworkNone turns off an optimisation that makes old engines start a container with no network faster.
	PlainNetworkNone bool `yaml:"plain_network_none"`
}

// Image replaces the sandbox image as the default. It must be signed like any other.
type Image struct {
	Default string `yaml:"default"`
}

// Isolation maps each tier to a runtime of the engine.
type Isolation struct {
	Default  string            `yaml:"default"`
	Runtimes map[string]string `yaml:"runtimes"`
	// UnsafeEmulation lets the oci back end emulate its virtual machines where KVM does not work.
	UnsafeEmulation bool `yaml:"unsafe_emulation"`
}

// Capacity bounds the gateway as a whole. A memory or disk of 0 means half of what the back end has.
type Capacity struct {
	Containers int      `yaml:"containers"`
	Memory     Size     `yaml:"memory"`
	Disk       Size     `yaml:"disk"`
	Queue      int      `yaml:"queue"`
	QueueWait  Duration `yaml:"queue_wait"`
}

// Language says how to run code: the command gets the path of the file as its last argument.
type Language struct {
	Command []string `yaml:"command"`
	File    string   `yaml:"file"`
}

// Cache is a host folder that a request may name, and the variables that point tools at it.
type Cache struct {
	Source string            `yaml:"source"`
	Target string            `yaml:"target"`
	Env    map[string]string `yaml:"env"`
}

// Default returns the configuration of an empty file.
func Default() Config {
	return Config{
		Listen: "127.0.0.1:8420",
		Pool:   4,
		Isolation: Isolation{Default: runner.IsolationContainer, Runtimes: map[string]string{
			runner.IsolationContainer: "runc", runner.IsolationGVisor: "runsc", runner.IsolationMicroVM: "kata",
		}},
		Capacity: Capacity{Containers: 128, Queue: 256, QueueWait: Duration(30 * time.Second)},
		Languages: map[string]Language{
			"python":     {Command: []string{"python3"}, File: "main.py"},
			"shell":      {Command: []string{"sh"}, File: "main.sh"},
			"javascript": {Command: []string{"node"}, File: "main.js"},
		},
		Policy:    Policy{BundleKey: "keys/bundle.pub", BundlePoll: Duration(30 * time.Second)},
		Egress:    Egress{Concurrent: maxConcurrent, Connections: 5000, Sent: 256 << 20, Received: 4 << 30, Idle: Duration(5 * time.Minute)},
		E2B:       E2B{LoginShell: true, Templates: map[string]Template{"base": {}, "code-interpreter-v1": {}}},
		Approvals: Approvals{TTL: Duration(time.Hour)},
		Replica:   Replica{Address: "127.0.0.1:0", Lease: Duration(15 * time.Second)},
	}
}
