package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

// statusTimeout is how long a node may take to say why a container ended.
const statusTimeout = 10 * time.Second

// Start implements [runner.Backend].
func (c *Cluster) Start(ctx context.Context, launch runner.Launch) (runner.Sandbox, error) {
	if err := checkLaunch(launch); err != nil {
		return nil, err
	}
	tier, nodeCgroups := launch.Container.Isolation, slices.Contains(launch.Container.Unenforced, unenforcedCgroups)
	if !slices.Contains(c.tiers(), tier) {
		return nil, runner.Unenforced("no RuntimeClass is configured for the isolation tier %q", tier)
	}
	if !c.refreshedWithin(staleAfter) {
		if err := c.refresh(ctx); err != nil {
			return nil, err
		}
	}
	nodes, err := c.eligibleNodes(tier, nodeCgroups)
	if err != nil {
		return nil, err
	}
	sandbox, _, err := c.start(ctx, c.podFor(kindSandbox, launch, nodes), func(n *node) error { return c.checkNode(n, tier, nodeCgroups) })
	return sandbox, c.explainPodSecurity(err, launch.Container)
}

// start calls check, with the lock held, on the node to which the Pod was scheduled.
func (c *Cluster) start(ctx context.Context, pod *corev1.Pod, check func(*node) error) (sandbox runner.Sandbox, running *storedPod, err error) {
	h := &host{cluster: c, name: pod.Name}
	sandbox, err = guest.Start(ctx, h, func() (_ *guest.Stream, err error) {
		if running, err = c.createAndAwait(ctx, pod); err != nil {
			return nil, err
		}
		if h.stream, err = c.api.exec(pod.Name, guestCommand(podguest.HandOver)); err != nil {
			return nil, err
		}
		return h.stream, c.trackPod(h, running.Spec.NodeName, check)
	})
	return sandbox, running, err
}

// createAndAwait compares the Pod at each step at which the cluster can change it.
func (c *Cluster) createAndAwait(ctx context.Context, pod *corev1.Pod) (*storedPod, error) {
	// The server finishes a call that its client has dropped, so giving up half way
	// would leave a Pod that appears after its removal.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	stored, err := c.api.create(creating, pod)
	if err != nil {
		return nil, err
	}
	if err := compare(pod, stored, c.options.AllowMetadata); err != nil {
		return nil, err
	}
	if stored, err = c.api.removeSchedulingGate(ctx, pod.Name); err != nil {
		return nil, err
	}
	pod.Spec.SchedulingGates = nil
	if err := compare(pod, stored, c.options.AllowMetadata); err != nil {
		return nil, err
	}
	stored, err = c.api.await(ctx, stored, func(p *storedPod) bool { return isRunning(&p.Pod) || cannotStart(&p.Pod) })
	if err != nil || !isRunning(&stored.Pod) {
		return nil, errors.Join(fmt.Errorf("the Pod %s did not start: %s", pod.Name, describeStatus(&stored.Pod)), err)
	}
	pod.Spec.NodeName = stored.Spec.NodeName
	return stored, compare(pod, stored, c.options.AllowMetadata)
}

func isRunning(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && statuses[0].State.Running != nil && len(pod.Status.PodIPs) > 0 && pod.DeletionTimestamp == nil
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// cannotStart counts a failed pull as final, since the kubelet backs off for long before it tries again.
func cannotStart(pod *corev1.Pod) bool {
	return isFinished(pod) || pod.DeletionTimestamp != nil || slices.ContainsFunc(statuses(pod), func(s corev1.ContainerStatus) bool {
		waiting := s.State.Waiting
		return waiting != nil && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}, waiting.Reason)
	})
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// describeStatus joins a Pod's status reasons and messages, for the operator.
func describeStatus(pod *corev1.Pod) string {
	parts := []string{string(pod.Status.Phase), pod.Status.Reason, pod.Status.Message}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			parts = append(parts, condition.Message)
		}
	}
	for _, status := range statuses(pod) {
		if s := status.State.Waiting; s != nil {
			parts = append(parts, s.Reason, s.Message)
		}
		if s := status.State.Terminated; s != nil {
			parts = append(parts, s.Reason, s.Message)
		}
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; ")
}

// host implements [guest.Host] for one Pod.
type host struct {
	cluster *Cluster
	name    string
	stream  *guest.Stream
	// node is guarded by the cluster's lock.
	node    *node
	evicted atomic.Value // the first reason given to evict
}

// evict closes the guest's input, which ends the container and the sandbox.
func (h *host) evict(why string) {
	h.evicted.CompareAndSwap(nil, why)
	if h.stream != nil {
		_ = h.stream.Close() // cannot fail
	}
}

// EvictionReason returns the reason that was given to [host.evict], if any.
func (h *host) EvictionReason() string {
	why, _ := h.evicted.Load().(string)
	return why
}

// Destroy deletes the Pod without waiting. The node kills within two seconds whatever has not ended.
func (h *host) Destroy() error {
	h.evict("")
	h.cluster.untrackPod(h)
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return h.cluster.api.remove(ctx, h.name, false)
}

func (h *host) OutOfMemory() bool {
	const killed = 128 + 9
	if h.evicted.Load() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	pod, err := h.cluster.api.get(ctx, h.name)
	if err == nil {
		pod, err = h.cluster.api.await(ctx, pod, func(p *storedPod) bool { return !isRunning(&p.Pod) })
	}
	// The reason OOMKilled also remains after an earlier kill of only a program, so check the exit code too.
	return err == nil && slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.Reason == "OOMKilled" && s.State.Terminated.ExitCode == killed
	})
}
