package state

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/kube"
	"github.com/sallyport-dev/sallyport/runner/oci"
)

// backendChoice is all that differs among back ends before one is opened.
type backendChoice struct {
	assumed  func() runner.Facts
	refusals func(runner.Container) []string
	open     func() (runner.Backend, error)
}

// backend is the one place that chooses the back end.
func (f *Folder) backend() backendChoice {
	if k := f.Config.Kubernetes; k.Enabled() {
		o := kube.Options{
			Namespace: k.Namespace, Kubeconfig: f.Path(k.Kubeconfig), RuntimeClasses: k.RuntimeClasses, NodeSelector: k.NodeSelector,
			CanaryInterval: time.Duration(k.CanaryInterval), AllowMetadata: k.AllowMetadata, ImagePullSecrets: k.ImagePullSecrets, Log: f.Logger,
		}
		return backendChoice{func() runner.Facts { return kube.Assumed(o) }, kube.Refusals, func() (runner.Backend, error) { return kube.Open(o) }}
	}
	if f.Config.Backend == config.BackendOCI {
		return backendChoice{func() runner.Facts { return oci.Assumed(f.launcherOptions()) }, oci.Refusals, f.openOCI}
	}
	return backendChoice{func() runner.Facts { return docker.Assumed(f.engineOptions()) }, docker.Refusals, func() (runner.Backend, error) { return f.OpenEngine() }}
}

// BackendName names the back end for an operator.
func (f *Folder) BackendName() string {
	if f.Config.Kubernetes.Enabled() {
		return "kubernetes"
	}
	return cmp.Or(f.Config.Backend, config.BackendDocker)
}

// OpenBackend opens the configured back end, which need not be up.
func (f *Folder) OpenBackend() (runner.Backend, error) {
	backend, err := f.backend().open()
	if err != nil {
		return nil, err // and not a nil pointer inside the interface
	}
	return backend, nil
}

// AssumedFacts returns the facts that follow from the configuration, without contacting the back end.
func (f *Folder) AssumedFacts() runner.Facts { return f.backend().assumed() }

// Host describes a back end with these facts to policy. A user namespace that is not known is shown as the weakest.
func (f *Folder) Host(facts runner.Facts) policies.Host {
	return policies.Host{StateDir: f.Dir, Sockets: facts.Sockets, Isolation: f.Config.Isolation.Default, Tiers: facts.Tiers,
		Unenforced: facts.Unenforced, Overheads: facts.Overheads, UserNamespace: cmp.Or(facts.UserNamespace, runner.UserNamespaceHost),
		DiskLimit: facts.DiskLimit, VM: facts.VM, Refusals: f.backend().refusals}
}

// OpenEngine opens the Docker engine that builds and exports images, whichever back end runs them.
func (f *Folder) OpenEngine() (_ *docker.Engine, err error) {
	o := f.engineOptions()
	if o.Gateway, err = f.identity(); err != nil {
		return nil, err
	}
	return docker.Open(o)
}

func (f *Folder) engineOptions() docker.Options {
	return docker.Options{Host: f.Config.Engine.Host, PlainNetworkNone: f.Config.Engine.PlainNetworkNone, Runtimes: f.Config.Isolation.Runtimes, Log: f.Logger}
}

// identity marks what this gateway owns in the engine. It includes the inode of its
// file, so that a folder that is moved keeps it, and a copy never sweeps the original's containers.
func (f *Folder) identity() (string, error) {
	id, err := os.ReadFile(f.Path(IdentityFile))
	if err != nil {
		return "", fmt.Errorf(`%w; run "sallyport init" again`, err)
	}
	info, err := os.Stat(f.Path(IdentityFile))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s-%x", strings.TrimSpace(string(id)), info.Sys().(*syscall.Stat_t).Ino), nil
}
