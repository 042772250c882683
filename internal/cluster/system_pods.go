package cluster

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
	node     *nodeStatus
	// booted is when its node had got over its boot, if the node has come since the baseline.
	booted time.Time
	// gone is true if it was deleted while it was being looked at.
	gone bool
	// logs are those of its containers, if it is among the pods whose logs were read.
	logs []containerLog
}

// systemView is the system pods at one time.
type systemView struct {
	now  time.Time
	pods []*systemPod
	// changing counts the nodes that are booting or leaving.
	changing int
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
	pods, err := kube.Collect(ctx, c.client.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: kube.Unfinished}, func(pod *corev1.Pod) (*systemPod, bool) {
		_, ours := pod.Labels[probe.Label]
		// The verify Job's log quotes these checks' findings.
		if ours || kube.IsOwnJob(pod) || pod.DeletionTimestamp != nil || !kube.IsSystem(pod, namespaces) {
			return nil, false
		}
		cni, _ := kube.CNI(pod)
		return &systemPod{Pod: trimPod(pod), cni: cni, hasToken: hasAPIToken(pod)}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing the pods: %w", err)
	}
	nodes, err := c.listNodes(ctx, now)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.isChanging() {
			view.changing++
		}
	}
	for _, p := range pods {
		node, exists := nodeOf(p.Pod, nodes)
		if !exists {
			continue
		}
		if p.node = node; !node.created.Before(view.since.At) {
			p.booted = node.created.Add(startupGrace)
		}
		view.pods = append(view.pods, p)
	}
	return view, nil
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
