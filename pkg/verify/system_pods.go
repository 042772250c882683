package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// systemPod is a system pod, cut down to what the checks look at: a large
// cluster has tens of thousands.
type systemPod struct {
	*corev1.Pod
	// cni is the network plugin that it is the agent of, if any.
	cni      string
	hasToken bool
	// booted is when its node had got over its boot.
	booted time.Time
	// logs are those of its containers, if it is among the pods whose logs were read.
	logs []containerLog
}

// systemView is the system pods at one time.
type systemView struct {
	now  time.Time
	pods []*systemPod
	// since is the start of the stage, or of the stretch that stands in for it.
	since    issuer.Baseline
	hasSince bool
}

func (c *Cluster) viewSystem(ctx context.Context, namespaces []string, since *issuer.Baseline) (*systemView, error) {
	now, err := c.Now(ctx)
	if err != nil {
		return nil, err
	}
	view := &systemView{now: now, since: issuer.Baseline{At: now.Add(-logWindow)}}
	if since != nil {
		view.since, view.hasSince = *since, true
	}
	type birth struct {
		name string
		at   time.Time
	}
	births, err := kube.Collect(ctx, c.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (birth, bool) {
		return birth{node.Name, node.CreationTimestamp.Time}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	booted := make(map[string]time.Time, len(births))
	for _, b := range births {
		booted[b.name] = time.Time{}
		// Only a node that has come since the baseline has that excuse.
		if !b.at.Before(view.since.At) {
			booted[b.name] = b.at.Add(startupGrace)
		}
	}
	view.pods, err = kube.Collect(ctx, c.client.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: kube.Unfinished}, func(pod *corev1.Pod) (*systemPod, bool) {
		_, ours := pod.Labels[probe.Label]
		// The verify Job's log quotes these checks' findings.
		if ours || kube.IsOwnJob(pod) || isLeaving(pod, booted) || !kube.IsSystem(pod, namespaces) {
			return nil, false
		}
		cni, _ := kube.CNI(pod)
		return &systemPod{Pod: trimPod(pod), cni: cni, hasToken: hasAPIToken(pod), booted: booted[pod.Spec.NodeName]}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods: %w", err)
	}
	return view, nil
}

// isLeaving reports whether a pod is terminating, or was on a node that is not
// among nodes. Those of a replaced instance stay listed for a minute.
func isLeaving[T any](pod *corev1.Pod, nodes map[string]T) bool {
	_, exists := nodes[pod.Spec.NodeName]
	return pod.DeletionTimestamp != nil || (pod.Spec.NodeName != "" && !exists)
}

func hasAPIToken(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool {
			return source.ServiceAccountToken != nil
		})
	})
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
			CreationTimestamp: pod.CreationTimestamp, OwnerReferences: pod.OwnerReferences,
		},
		Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName, ServiceAccountName: pod.Spec.ServiceAccountName},
		Status: corev1.PodStatus{
			Phase:                 pod.Status.Phase,
			InitContainerStatuses: trimStatuses(pod.Status.InitContainerStatuses),
			ContainerStatuses:     trimStatuses(pod.Status.ContainerStatuses),
		},
	}
	if hash, ok := pod.Labels["pod-template-hash"]; ok {
		trimmed.Labels = map[string]string{"pod-template-hash": hash}
	}
	if kube.IsMirror(pod) {
		trimmed.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: ""}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady || (condition.Type == corev1.PodScheduled && condition.Status != corev1.ConditionTrue) {
			trimmed.Status.Conditions = append(trimmed.Status.Conditions, condition)
		}
	}
	return trimmed
}

func trimStatuses(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	trimmed := make([]corev1.ContainerStatus, len(statuses))
	for i, s := range statuses {
		trimmed[i] = corev1.ContainerStatus{Name: s.Name, Ready: s.Ready, RestartCount: s.RestartCount, State: s.State, LastTerminationState: s.LastTerminationState}
	}
	return trimmed
}

// lastExit returns when a container last ended and had to be restarted, or zero.
func lastExit(status corev1.ContainerStatus) time.Time {
	if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
		return ended.FinishedAt.Time
	}
	if ended := status.LastTerminationState.Terminated; ended != nil {
		return ended.FinishedAt.Time
	}
	return time.Time{}
}

// lastRestart returns the latest lastExit of the pod's containers.
func (p *systemPod) lastRestart() (last time.Time) {
	for _, status := range kube.Statuses(p.Pod) {
		if at := lastExit(status); at.After(last) {
			last = at
		}
	}
	return last
}

// newRestarts returns how often the pod has restarted since the baseline.
// Static pods have no token, and restart in every roll.
func (v *systemView) newRestarts(p *systemPod) int {
	last := p.lastRestart()
	if kube.IsMirror(p.Pod) || (last.IsZero() && !v.hasSince) || (!last.IsZero() && last.Before(v.since.At)) {
		return 0
	}
	return max(0, kube.Restarts(p.Pod)-v.since.Restarts[string(p.UID)])
}
