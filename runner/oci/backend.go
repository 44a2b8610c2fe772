// Package oci starts sandboxes with crun, runc, runsc or QEMU, through a launcher and with no daemon.
//
// This side needs no privileges. The launcher, which is root, checks each launch again, and hands back the guest's
// streams and the cgroup's counters. Every container has a user namespace of its own, and ends when this process does.
package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

// Options configures a [Backend].
type Options struct {
	// Gateway is the stable identity of the owner of the containers.
	Gateway string
	// Socket is where the launcher listens. If it is empty, the Backend starts a launcher
	// of its own, which needs root, and starts it again if it dies.
	Socket string
	// Program is the path of the sallyport command, and Launcher its configuration, for that case.
	Program  string
	Launcher launcher.Config
	// EngineSockets are those of a Docker engine on the same machine, which no container may reach either.
	EngineSockets []string
	// VM, if not nil, returns what the microvm tier boots now, or the reason that it has nothing. BootDir holds the files.
	VM      func() (runner.VM, error)
	BootDir string
}

// Backend is a client of a launcher. It is safe for concurrent use.
type Backend struct {
	o Options
	// loaded has the manifests that the launcher had when last asked.
	loaded sync.Map
	loads  singleflight.Group

	mu     sync.Mutex
	own    *launcher.Process
	closed bool
}

var _ runner.Backend = (*Backend)(nil)

// Open prepares a client. The launcher need not be up.
func Open(o Options) (*Backend, error) {
	if o.Gateway == "" {
		return nil, errors.New("oci.Options.Gateway is empty; it must name the owner of the containers")
	}
	return &Backend{o: o}, nil
}

// Assumed returns the facts that are known without asking a launcher.
func Assumed(o Options) runner.Facts {
	facts := runner.FactsForTiers(func(string) bool { return true })
	facts.Sockets, facts.UserNamespace = append([]string{cmp.Or(o.Socket, launcher.RunDir)}, o.EngineSockets...), runner.UserNamespacePrivate
	facts.DiskLimit, facts.KeptDisks = runner.DiskOwn, slices.Clone(facts.Tiers)
	o.addVM(&facts)
	return facts
}

// Refusals returns the reasons for which any launcher would refuse the container, whatever its machine and its flags.
func Refusals(c runner.Container) []string { return c.Refusals(launcher.Requirements(c)...) }

// Facts implements [runner.Backend].
func (b *Backend) Facts(ctx context.Context) (runner.Facts, error) {
	facts, err := b.fetchFacts(ctx)
	return facts.Facts, err
}

func (b *Backend) fetchFacts(ctx context.Context) (protocol.Facts, error) {
	reply, err := b.call(ctx, protocol.Request{Call: protocol.CallFacts}, nil)
	if err != nil || reply.Facts == nil {
		return protocol.Facts{}, cmp.Or(err, errors.New("the launcher did not describe itself"))
	}
	if b.o.Socket == "" {
		reply.Facts.Sockets = nil // it changes when the launcher is started again, and its folder does not
	}
	for _, socket := range Assumed(b.o).Sockets {
		if !slices.Contains(reply.Facts.Sockets, socket) {
			reply.Facts.Sockets = append(reply.Facts.Sockets, socket)
		}
	}
	b.o.addVM(&reply.Facts.Facts)
	return *reply.Facts, nil
}

// Ping implements [runner.Backend].
func (b *Backend) Ping(ctx context.Context) error {
	_, err := b.fetchFacts(ctx)
	return err
}

// Diagnose implements [runner.Backend].
func (b *Backend) Diagnose(ctx context.Context, defaultTier string) (runner.Facts, []runner.Diagnosis) {
	facts, err := b.fetchFacts(ctx)
	if err != nil {
		return runner.Facts{}, []runner.Diagnosis{{Check: "engine", Detail: err.Error(),
			Fix: `start "sallyport launcher --user USER" as root, for the state folder's owner, and check launcher.socket in config.yaml`}}
	}
	if len(facts.Lacks) > 0 {
		return runner.Facts{}, []runner.Diagnosis{{Check: "engine", Detail: "the machine lacks " + strings.Join(facts.Lacks, ", "),
			Fix: `install crun on Linux 5.19 or later, with cgroup v2 or swapaccount=1; or run "sallyport init --backend docker"`}}
	}
	var tiers []string
	for _, tier := range facts.Tiers {
		tiers = append(tiers, fmt.Sprintf("%s (%s)", tier, facts.Runtimes[tier]))
	}
	found := []runner.Diagnosis{{Check: "engine",
		Detail: fmt.Sprintf("the launcher on cgroup v%d, with the tiers %s", facts.CgroupVersion, strings.Join(tiers, ", "))}}
	found = append(found, b.o.diagnoseVM(facts, defaultTier == runner.IsolationMicroVM)...)
	if facts.Runtimes[defaultTier] == "" && defaultTier != runner.IsolationMicroVM {
		found = append(found, runner.Diagnosis{Check: "engine.tier", Detail: "the launcher has no runtime for the default tier, " + defaultTier,
			Fix: `install one and restart the launcher, or choose another tier with "sallyport init --isolation"`})
	}
	if facts.NoDisks != "" {
		found = append(found, runner.Diagnosis{Check: "engine.disk", Detail: "no container can have a disk, because " + facts.NoDisks, Warning: true,
			Fix: `install e2fsprogs, run "modprobe loop", and restart the launcher`})
	}
	return facts.Facts, found
}

// Watch returns at once. A container with no network interface needs no canary.
func (*Backend) Watch(context.Context, runner.AdmitCanary) {}

// Sweep implements [runner.Backend]. It also removes what launchers that were killed have left.
func (b *Backend) Sweep(ctx context.Context, now time.Time) ([]string, error) {
	reply, err := b.call(ctx, protocol.Request{Call: protocol.CallSweep, Before: now}, nil)
	return reply.Removed, err
}

// RemoveOthers implements [runner.Backend]. The containers of a gateway that has ended went with its connections.
func (b *Backend) RemoveOthers(ctx context.Context) ([]string, error) {
	return b.Sweep(ctx, time.Time{})
}

// Close stops the Backend's own launcher, if it has one, and so ends that launcher's sandboxes.
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed = true; b.own == nil {
		return nil
	}
	return b.own.Stop()
}

// socket starts the Backend's own launcher if that is not running.
func (b *Backend) socket() (string, error) {
	if b.o.Socket != "" {
		return b.o.Socket, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return "", errors.New("the back end is closed")
	}
	if b.own != nil {
		select {
		case <-b.own.Done():
		default:
			return b.own.Socket, nil
		}
	}
	var err error
	if b.own, err = launcher.Start(b.o.Program, b.o.Launcher); err != nil {
		return "", err
	}
	return b.own.Socket, nil
}
