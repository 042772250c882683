package kube

import (
	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Risk is something that a user should know before a pod is evicted.
type Risk struct {
	// ID is the check that reports it.
	ID string
	// Problem completes the sentence "pod NAMESPACE/NAME ".
	Problem string
	Remedy  string
}

// Warning reports the risk for a pod and its workload, both given as NAMESPACE/NAME.
func (r Risk) Warning(subject, owner string) issuer.Check {
	return issuer.Check{ID: r.ID, Result: issuer.Warn, Subject: subject, Owner: owner, Message: "pod " + subject + " " + r.Problem, Remedy: r.Remedy}
}

// Risk puts the obstacle in the form in which it is reported.
func (o *Obstacle) Risk() Risk {
	return Risk{check.RefreshObstacle, "can't be replaced: " + o.Cause, o.Remedy}
}

// LoneReplica is the risk of a pod whose workload has no other.
func LoneReplica() Risk {
	return Risk{
		check.RefreshDisruption, "is its workload's only replica, so the workload is down until a new pod is Ready",
		"If that matters, add a replica, or leave it out with --exclude and restart it at a good time.",
	}
}

// Costs returns the lesser costs of a pod's eviction, which need no consent.
// Each completes "evicting it would ".
func (inv *Inventory) Costs(pod *corev1.Pod) (costs []string) {
	node := inv.Nodes[pod.Spec.NodeName]
	switch {
	case node == nil:
		return nil
	case IsDaemon(pod) && IsNodeLocalDNS(Workload(pod)):
		return []string{"cut each node's DNS for some seconds"}
	case IsDaemon(pod): // it comes back to the same node
		return nil
	}
	if why := inv.Misfit(pod, node); why != "" {
		costs = append(costs, "move a pod off a node that "+why+", with no promise of room elsewhere")
	}
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		if claimed := inv.claimed(pod, v); (v.HostPath != nil || claimed.local && claimed.nodes == nil) && Writes(pod, v.Name) {
			costs = append(costs, "leave the volume "+v.Name+" behind if the new pod gets another node")
		}
	}
	return costs
}
