package kube

import (
	"fmt"
	"strings"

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

// Risks returns what would hold up a pod's eviction, and what the eviction would
// cost. Whether it is a [LoneReplica] is for the caller to tell.
func (inv *Inventory) Risks(pod *corev1.Pod) (risks []Risk) {
	node := inv.Nodes[pod.Spec.NodeName]
	if node == nil {
		return nil
	}
	if risk, found := inv.budgetRisk(pod); found {
		risks = append(risks, risk)
	}
	if why := inv.Misfit(pod, node); why != "" {
		risks = append(risks, Risk{
			check.RefreshDisruption, fmt.Sprintf("would have to move, as its node %s %s, and may find no room elsewhere", node.Name, why),
			"See that another node has room for it, within its anti-affinity and spread constraints.",
		})
	}
	if volumes := inv.localStorage(pod); len(volumes) > 0 {
		risks = append(risks, Risk{
			check.RefreshDisruption, "has local storage: " + strings.Join(volumes, ", "),
			"An emptyDir or ephemeral volume is erased with the pod, and the others stay on its node. If the data matters, leave the workload out with --exclude.",
		})
	}
	if IsDaemon(pod) && IsNodeLocalDNS(Workload(pod)) {
		risks = append(risks, Risk{
			check.RefreshDisruption, "is its node's DNS cache, so a restart cuts that node's DNS for some seconds",
			"Only `refresh` and `--refresh all` restart it. To let it clear by itself there too, add `--exclude " + Owner(pod) + "`.",
		})
	}
	return risks
}

// localStorage describes the volumes whose data a new pod would not, or might not, find again.
func (inv *Inventory) localStorage(pod *corev1.Pod) (volumes []string) {
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.EmptyDir != nil:
			volumes = append(volumes, "the emptyDir "+v.Name)
		case v.Ephemeral != nil:
			volumes = append(volumes, "the ephemeral volume "+v.Name)
		case IsDaemon(pod): // it comes back to the same node
		case v.HostPath != nil && writes(pod, v.Name):
			volumes = append(volumes, "the hostPath "+v.Name)
		case inv.claimed(pod, v).local:
			volumes = append(volumes, "the local volume "+v.Name)
		}
	}
	return volumes
}
