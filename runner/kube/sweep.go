package kube

import (
	"context"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sallyport-dev/sallyport/runner"
)

// maxGatedTime is longer than any gateway keeps a Pod's scheduling gate.
const maxGatedTime = 4 * callTimeout

// Sweep removes the Pods that no gateway can still be using, whichever made them,
// and returns their names. A Pod whose gateway has died ends by itself.
func (c *Cluster) Sweep(ctx context.Context, now time.Time) (removed []string, err error) {
	pods, err := call[corev1.PodList](ctx, "listing Pods", c.api.pods(http.MethodGet).Param("labelSelector", labelManager+"="+manager))
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	ready, err := c.listNodes(ctx, nil)
	if err != nil {
		return nil, err
	}
	return runner.RemoveEach(pods.Items, func(pod corev1.Pod) (string, error) {
		// A lost node never says that its Pods have stopped.
		stranded := pod.Spec.NodeName != "" && ready[pod.Spec.NodeName] == nil
		if !stranded && (pod.DeletionTimestamp != nil || !isAbandoned(&pod, now)) {
			return "", nil
		}
		return pod.Name, c.api.remove(ctx, pod.Name, stranded)
	})
}

// RemoveOthers only sweeps. Other gateways may be alive, and a dead one's Pods end by themselves.
func (c *Cluster) RemoveOthers(ctx context.Context) ([]string, error) {
	return c.Sweep(ctx, time.Now())
}

func isAbandoned(pod *corev1.Pod, now time.Time) bool {
	switch {
	case runner.PastDeadline(pod.Annotations[annotationDeadline], now):
		return true
	case len(pod.Spec.SchedulingGates) > 0:
		return now.Sub(pod.CreationTimestamp.Time) > maxGatedTime
	}
	// Its gateway may still be reading why it ended.
	return isFinished(pod) && !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && now.Sub(s.State.Terminated.FinishedAt.Time) < statusTimeout
	})
}
