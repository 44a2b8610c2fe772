package kube

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// gateLife is longer than any gateway holds a Pod behind its gate.
const gateLife = 4 * callTimeout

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
	var failures []error
	for _, pod := range pods.Items {
		// A lost node never says that its Pods have stopped.
		stranded := pod.Spec.NodeName != "" && ready[pod.Spec.NodeName] == nil
		if !stranded && (pod.DeletionTimestamp != nil || !isAbandoned(&pod, now)) {
			continue
		}
		if err := c.api.remove(ctx, pod.Name, stranded); err != nil {
			failures = append(failures, err)
			continue
		}
		removed = append(removed, pod.Name)
	}
	return removed, errors.Join(failures...)
}

// RemoveOthers only sweeps. Other gateways may be alive, and a dead one's Pods end by themselves.
func (c *Cluster) RemoveOthers(ctx context.Context) ([]string, error) {
	return c.Sweep(ctx, time.Now())
}

func isAbandoned(pod *corev1.Pod, now time.Time) bool {
	deadline, err := time.Parse(time.RFC3339Nano, pod.Annotations[annotationDeadline])
	switch {
	case err != nil || deadline.Before(now):
		return true
	case len(pod.Spec.SchedulingGates) > 0:
		return now.Sub(pod.CreationTimestamp.Time) > gateLife
	}
	// Its gateway may still be reading why it ended.
	return isFinished(pod) && !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && now.Sub(s.State.Terminated.FinishedAt.Time) < statusPatience
	})
}
