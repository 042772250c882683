package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const (
	// startupGrace is how long a new pod, or the pods of a new node, may take to get Ready.
	startupGrace = 3 * time.Minute
	// lookAgain is when something that is starting is worth another look.
	lookAgain = 10 * time.Second
)

// nodeRole is the role that kOps' labels give a node.
type nodeRole int

const (
	// roleNone is for a node in no instance group, or one that kops-controller has yet to label.
	roleNone nodeRole = iota
	roleWorker
	roleAPIServer
	roleControlPlane
)

// nodeStatus is a Node, cut down to what the health and system checks look at.
type nodeStatus struct {
	name    string
	created time.Time
	role    nodeRole
	// problem says why kOps would not count it as ready, if it wouldn't.
	problem string
	// booting lasts past the moment at which it gets Ready, as its agents start after that.
	booting, leaving bool
	// stopped is true if it is leaving, and its kubelet is silent or shutting down.
	stopped bool
}

// listNodes returns the nodes by name. Call it after listing pods: a pod's
// status follows its node's, so the later look explains the earlier one.
func (c *Cluster) listNodes(ctx context.Context, now time.Time) (map[string]*nodeStatus, error) {
	list, err := kube.Collect(ctx, c.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (*nodeStatus, bool) {
		return statusOfNode(node, now), true
	})
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	nodes := make(map[string]*nodeStatus, len(list))
	for _, node := range list {
		nodes[node.name] = node
	}
	return nodes, nil
}

func statusOfNode(node *corev1.Node, now time.Time) *nodeStatus {
	state := kube.StateOfNode(node, now)
	status := &nodeStatus{name: node.Name, created: node.CreationTimestamp.Time, role: roleOf(node), leaving: state == kube.NodeLeaving}
	status.booting = state == kube.NodeBooting || (!status.leaving && now.Sub(status.created) < startupGrace)
	if ready := kube.NodeReadyCondition(node); ready.Status != corev1.ConditionTrue {
		status.problem, status.stopped = "is not Ready", status.leaving
		if ready.Message != "" {
			status.problem += ": " + ready.Message
		}
	} else if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionTrue
	}) {
		status.problem = "has the condition NetworkUnavailable"
	}
	return status
}

func roleOf(node *corev1.Node) nodeRole {
	has := func(role string) bool { _, ok := node.Labels["node-role.kubernetes.io/"+role]; return ok }
	switch {
	case has("control-plane") || has("master"):
		return roleControlPlane
	case has("api-server"):
		return roleAPIServer
	case has("node"):
		return roleWorker
	}
	return roleNone
}

// runsAPIServer reports whether a migration replaces the node.
func (n *nodeStatus) runsAPIServer() bool {
	return n.role == roleAPIServer || n.role == roleControlPlane
}

// isChanging reports whether the node is booting or leaving.
func (n *nodeStatus) isChanging() bool {
	return n.booting || n.leaving
}

// nodeOf returns a pod's node, which is empty if it has none yet. It returns false
// if the node has gone: the pods of a terminated instance stay listed for a minute.
func nodeOf(pod *corev1.Pod, nodes map[string]*nodeStatus) (*nodeStatus, bool) {
	if pod.Spec.NodeName == "" {
		return &nodeStatus{}, true
	}
	node, exists := nodes[pod.Spec.NodeName]
	return node, exists
}

// isNodeAgent reports whether a pod comes and goes with its node.
func isNodeAgent(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return kube.IsMirror(pod) || (owner != nil && owner.Kind == "DaemonSet")
}

// podNotReady waits for a pod that is starting, and fails any other. A node's
// agents depend on each other, and may crash until all of them are up.
func podNotReady(id string, pod *corev1.Pod, node *nodeStatus, now time.Time) issuer.Check {
	check := podFinding(id, issuer.Fail, pod, "is not Ready: "+kube.Trouble(pod),
		fmt.Sprintf("Find the cause with `kubectl -n %s describe pod %s`.", pod.Namespace, pod.Name))
	switch {
	case node.booting && (isNodeAgent(pod) || !kube.IsStuck(pod)):
		return waitFor(check, now, "Its node is new.")
	case now.Sub(pod.CreationTimestamp.Time) < startupGrace && !kube.IsStuck(pod):
		return waitFor(check, now, "It is new.")
	}
	return check
}

// waitFor turns a finding into one that is waited for. why is a sentence.
func waitFor(check issuer.Check, now time.Time, why string) issuer.Check {
	check.Result, check.Until, check.Remedy = issuer.Waiting, now.Add(lookAgain), why+" Give it a moment."
	return check
}
