package kube

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// templateGeneration is the label in which a DaemonSet's pod has the generation of its template.
const templateGeneration = "pod-template-generation"

// Upgrade is a changed template of a controller with the update strategy
// OnDelete. Any of its pods that is evicted comes back from that template.
type Upgrade struct {
	owner types.UID
	// A pod that already runs the template has this label with this value.
	label, value string
}

// DaemonSetUpgrade returns nil if evicting the DaemonSet's pods would roll out nothing.
func DaemonSetUpgrade(set *appsv1.DaemonSet) *Upgrade {
	// A template that was changed back has a new generation, but its pods count as updated.
	updated := set.Status.ObservedGeneration == set.Generation && set.Status.UpdatedNumberScheduled >= set.Status.CurrentNumberScheduled
	if set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType || updated {
		return nil
	}
	return &Upgrade{owner: set.UID, label: templateGeneration, value: set.Annotations[appsv1.DeprecatedTemplateGeneration]}
}

// StatefulSetUpgrade returns nil if evicting the StatefulSet's pods would roll out nothing.
func StatefulSetUpgrade(set *appsv1.StatefulSet) *Upgrade {
	if set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType {
		return nil
	}
	upgrade := &Upgrade{owner: set.UID, label: appsv1.StatefulSetRevisionLabel}
	// Until its controller has seen the last change, no pod is known to be up to date.
	if set.Status.ObservedGeneration == set.Generation {
		upgrade.value = set.Status.UpdateRevision
	}
	return upgrade
}

// Obstacle returns nil if there is no upgrade, or the pod has it already.
func (u *Upgrade) Obstacle(pod *corev1.Pod) *Obstacle {
	if u == nil || (u.value != "" && pod.Labels[u.label] == u.value) {
		return nil
	}
	return &Obstacle{
		fmt.Sprintf("the template of %s has changed and its update strategy is OnDelete, so an eviction would roll out that change", Workload(pod)),
		"Finish that upgrade first: for a kOps add-on with `kops rolling-update cluster`, else by deleting the pods yourself. Or change the template back.",
	}
}
