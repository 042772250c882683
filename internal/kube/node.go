package kube

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// NodeState says whether a node is joining the cluster, on its way out, or neither.
type NodeState string

// The states. A settled node need not be healthy: if it is not Ready, waiting won't help.
const (
	NodeSettled NodeState = ""
	NodeBooting NodeState = "booting"
	NodeLeaving NodeState = "leaving"
)

// NodeGrace is how long a node may be unready while it boots or leaves.
const NodeGrace = 5 * time.Minute

// startupTaints are on a new node until the cloud controller and its agents have set it up.
var startupTaints = []string{
	corev1.TaintNodeNotReady,
	corev1.TaintNodeNetworkUnavailable,
	"node.cloudprovider.kubernetes.io/uninitialized",
	"node.cilium.io/agent-not-ready",
	"ebs.csi.aws.com/agent-not-ready",
	"karpenter.sh/unregistered",
}

// removalTaints are put on a node by whatever is about to terminate it.
var removalTaints = []string{
	"ToBeDeletedByClusterAutoscaler",
	"karpenter.sh/disrupted",
	"karpenter.sh/disruption",
	"aws-node-termination-handler/spot-itn",
	"aws-node-termination-handler/asg-lifecycle-termination",
}

// StateOfNode tells the ordinary coming and going of nodes from a fault. now is
// the cluster's time.
//
// A node is leaving if it is marked for removal, or if it has just fallen
// silent or begun to shut down: that is all that shows of a terminated instance
// until the cloud controller deletes its Node. Such a node may still run its
// pods, and may come back, so leaving is a reason to wait and proves nothing.
// A cordon alone is not leaving, since it can last for good.
//
// A node is booting if it is new, and not yet Ready or still has a startup taint.
//
// A node that stays unready for longer than [NodeGrace] is settled.
func StateOfNode(node *corev1.Node, now time.Time) NodeState {
	ready := NodeReadyCondition(node)
	marked := node.DeletionTimestamp != nil || hasTaint(node, removalTaints)
	isReady := ready.Status == corev1.ConditionTrue
	stopped := ready.Status == corev1.ConditionUnknown || strings.Contains(ready.Message, "node is shutting down")
	switch {
	case isReady && marked:
		return NodeLeaving
	case !isReady && (marked || stopped):
		if now.Sub(ready.LastTransitionTime.Time) < NodeGrace {
			return NodeLeaving
		}
	case now.Sub(node.CreationTimestamp.Time) < NodeGrace && (!isReady || hasTaint(node, startupTaints)):
		return NodeBooting
	}
	return NodeSettled
}

// NodeReadyCondition returns a node's condition Ready. It is zero if kubelet has not reported yet.
func NodeReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func hasTaint(node *corev1.Node, keys []string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return slices.Contains(keys, taint.Key) })
}
