package kube

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Obstacle is a reason why a pod can't be evicted, or would not come back as it is.
type Obstacle struct {
	// Cause completes the sentence "pod NAMESPACE/NAME can't be replaced: ".
	Cause string
	// Remedy is one or more whole sentences.
	Remedy string
}

// Obstacle returns why a pod would not come back as it is, or nil if it would.
func (inv *Inventory) Obstacle(pod *corev1.Pod) *Obstacle {
	if obstacle := inv.RecreationObstacle(pod); obstacle != nil {
		return obstacle
	}
	if obstacle := inv.upgrades[metav1.GetControllerOfNoCopy(pod).UID].Obstacle(pod); obstacle != nil {
		return obstacle
	}
	return inv.SchedulingObstacle(pod, inv.Nodes)
}

// RecreationObstacle returns why no new pod would be created in place of this one, or nil.
func (inv *Inventory) RecreationObstacle(pod *corev1.Pod) *Obstacle {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case IsMirror(pod):
		return &Obstacle{"it is a static pod", "Restart it on its node."}
	case inv.terminating[pod.Namespace]:
		return &Obstacle{"its namespace is terminating", "Let the namespace finish deleting: look for the finalizer that holds it up."}
	case !inv.HasAccount(pod.Namespace, Account(pod)):
		return &Obstacle{
			fmt.Sprintf("its ServiceAccount %q no longer exists", Account(pod)),
			"Recreate the account, then run the same command again.",
		}
	case owner == nil:
		return &Obstacle{"it is a bare pod, which no controller would recreate", "Delete it and create it again yourself."}
	case owner.Kind == "Job":
		return &Obstacle{
			fmt.Sprintf("it belongs to the running Job %q, which would lose its work", owner.Name),
			"Let the Job finish, or delete it and start it again.",
		}
	case !recreatesPods(owner.Kind):
		return &Obstacle{
			fmt.Sprintf("it belongs to the %s %q, which is not known to recreate its pods", owner.Kind, owner.Name),
			"Restart it the way its operator recommends.",
		}
	}
	return nil
}

func recreatesPods(kind string) bool {
	return kind == "ReplicaSet" || kind == "DaemonSet" || kind == "StatefulSet" || kind == "ReplicationController"
}
