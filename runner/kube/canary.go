package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

const (
	canaryPort = "8421"
	// canaryTimeout covers the first pull of the image.
	canaryTimeout = 5 * time.Minute
	// controlAttempts gives a network plugin time to learn of the witnesses.
	controlAttempts = 5
)

// peer is a Pod of a canary test. It listens, and dials on request.
type peer struct {
	sandbox   runner.Sandbox
	addresses []string
	cgroups   string
}

// canary starts three Pods on a node. One is like any sandbox. Two are witnesses, which a NetworkPolicy
// lets talk to every Pod of the namespace, so that only the first Pod's own policy can block a connection.
// The witnesses must reach each other, or a blocked connection proves nothing.
func (c *Cluster) canary(ctx context.Context, t canaryTarget, admitted runner.Canary) (nodeCgroups bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, canaryTimeout)
	defer cancel()
	var canary, witness, control peer
	var starts errgroup.Group
	for p, k := range map[*peer]kind{&canary: kindCanary, &witness: kindWitness, &control: kindWitness} {
		starts.Go(func() error { return p.start(ctx, c, t, k, admitted) })
		defer p.close()
	}
	if err := starts.Wait(); err != nil {
		return false, err
	}
	if err := control.mustReach(ctx, &witness); err != nil {
		return false, err
	}
	var out, in error
	var both sync.WaitGroup
	both.Go(func() { out = canary.mustNotReach(ctx, &witness, "out of") })
	both.Go(func() { in = witness.mustNotReach(ctx, &canary, "into") })
	both.Wait()
	if err := errors.Join(out, in); err != nil {
		return false, err
	}
	// Check that both listeners were still up, so that the failed connections were really blocked.
	return canary.cgroups != podguest.OwnCgroups, errors.Join(control.mustReach(ctx, &witness), canary.mustReach(ctx, &peer{addresses: []string{onPort("127.0.0.1")}}))
}

func onPort(ip string) string { return net.JoinHostPort(ip, canaryPort) }

func (p *peer) start(ctx context.Context, c *Cluster, t canaryTarget, k kind, admitted runner.Canary) error {
	launch := runner.Launch{Decision: admitted.Decision, Image: admitted.Image, Deadline: time.Now().Add(canaryTimeout), Container: runner.Container{
		Isolation: t.tier, Hostname: string(k), User: "65534:65534", ReadOnly: true,
		Namespaces: runner.Namespaces{IPC: "none"},
		Limits:     runner.ContainerLimits{MemoryBytes: 32 << 20, Millicores: 500},
		Overhead:   runner.DefaultOverhead(t.tier),
	}}
	sandbox, pod, err := c.start(ctx, c.podFor(k, launch, []string{t.name}), func(n *node) error {
		if n != t.node {
			return errors.New("it is not the node under test")
		}
		return nil
	})
	if err != nil {
		return err
	}
	p.sandbox = sandbox
	for _, ip := range pod.Status.PodIPs {
		p.addresses = append(p.addresses, onPort(ip.IP))
	}
	output, ended := make(firstWrite, 1), make(chan error, 1)
	go func() {
		result, err := sandbox.Run(ctx, probe(podguest.Listen, canaryPort), runner.IO{Stdout: output})
		ended <- errors.Join(fmt.Errorf("the canary's listener ended as %s %d %s", result.Status, result.ExitCode, result.Detail), err)
	}()
	select {
	case p.cgroups = <-output:
		return nil
	case err := <-ended:
		return err
	}
}

func (p *peer) close() {
	if p.sandbox != nil {
		_ = p.sandbox.Close() // the guest has ended, and a sweep removes what is left
	}
}

func probe(args ...string) runner.Program {
	life := canaryTimeout.Milliseconds()
	return runner.Program{Args: guestCommand(args...), WorkDir: "/",
		Limits: runner.ProgramLimits{CPUTimeMS: life, TimeoutMS: life, OpenFiles: 64, OutputBytes: 2048}}
}

func (p *peer) reaches(ctx context.Context, other *peer) (bool, error) {
	var stderr strings.Builder
	result, err := p.sandbox.Run(ctx, probe(append([]string{podguest.Dial}, other.addresses...)...), runner.IO{Stderr: &stderr})
	if err == nil && (result.Status != runner.StatusExited || result.ExitCode != 0 && result.ExitCode != podguest.ExitBlocked) {
		err = fmt.Errorf("the canary's probe ended as %s %d %s %q", result.Status, result.ExitCode, result.Detail, stderr.String())
	}
	return err == nil && result.ExitCode == 0, err
}

func (p *peer) mustReach(ctx context.Context, other *peer) error {
	for attempt := range controlAttempts {
		time.Sleep(time.Duration(attempt) * 200 * time.Millisecond)
		if reached, err := p.reaches(ctx, other); reached || err != nil {
			return err
		}
	}
	return errors.New(`a witness cannot reach the listener, so the canary proves nothing; check the NetworkPolicy "witnesses"`)
}

func (p *peer) mustNotReach(ctx context.Context, other *peer, direction string) error {
	reached, err := p.reaches(ctx, other)
	if reached {
		return fmt.Errorf("a connection got %s the canary: %w", direction, runner.ErrCanaryLeak)
	}
	return err
}

// firstWrite passes on the first thing written to it.
type firstWrite chan string

func (f firstWrite) Write(p []byte) (int, error) {
	select {
	case f <- strings.TrimSpace(string(p)):
	default:
	}
	return len(p), nil
}
