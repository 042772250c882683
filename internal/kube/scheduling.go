package kube

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// volume is a bound PersistentVolume that not every node can reach.
type volume struct {
	// claim is NAMESPACE/NAME.
	claim string
	// local is true if its data is on one node's disk.
	local bool
	nodes *nodeaffinity.LazyErrorNodeSelector
}

func newVolume(pv *corev1.PersistentVolume) (volume, bool) {
	if pv.Spec.ClaimRef == nil || pv.Status.Phase == corev1.VolumeReleased {
		return volume{}, false
	}
	v := volume{claim: pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name, local: pv.Spec.Local != nil || pv.Spec.HostPath != nil}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		v.nodes = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
	}
	return v, v.local || v.nodes != nil
}

// SchedulingObstacle returns why a pod could not leave its node, or why no
// node would take its replacement; or nil. It goes by cordons, taints, node
// selectors, node affinity and volumes. A pod that can stay on its node frees the room that it needs.
func (inv *Inventory) SchedulingObstacle(pod *corev1.Pod, nodes Nodes) *Obstacle {
	own := nodes[pod.Spec.NodeName]
	if own == nil {
		return nil
	}
	if nodes.Silent(own.Name) {
		return &Obstacle{
			fmt.Sprintf("its node %s doesn't report, so it would never finish terminating", own.Name),
			"Repair the node, or terminate its instance.",
		}
	}
	why := inv.Misfit(pod, own)
	if why == "" {
		return nil
	}
	if IsDaemon(pod) {
		return &Obstacle{
			fmt.Sprintf("its node %s %s, which would keep a new pod away", own.Name, why),
			"Undo that, or delete the pod yourself if the node can do without it.",
		}
	}
	for name, node := range nodes {
		if !nodes.Silent(name) && !nodes.Removed(name) && inv.Misfit(pod, node) == "" {
			return nil
		}
	}
	return &Obstacle{
		fmt.Sprintf("it could not be scheduled again: its node %s %s, and no other node would take it", own.Name, why),
		"Undo that, or add a node that suits the pod.",
	}
}

// Misfit completes "the node " with why the scheduler would not put the pod there, or returns "".
func (inv *Inventory) Misfit(pod *corev1.Pod, node *corev1.Node) string {
	if node.Spec.Unschedulable && !tolerates(pod, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		return "is cordoned"
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, taint) {
			return "has the taint " + taint.ToString()
		}
	}
	// To the scheduler, too, a term that can't be parsed matches no node.
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return "doesn't match the pod's node selector or affinity"
	}
	for i := range pod.Spec.Volumes {
		if v := inv.claimed(pod, &pod.Spec.Volumes[i]); v.nodes != nil {
			if matches, _ := v.nodes.Match(node); !matches {
				return "can't reach the volume of the claim " + v.claim
			}
		}
	}
	return ""
}

// claimed returns the zero value for a volume that any node can reach.
func (inv *Inventory) claimed(pod *corev1.Pod, v *corev1.Volume) volume {
	if v.PersistentVolumeClaim == nil {
		return volume{}
	}
	return inv.volumes[pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName]
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, true) })
}
