package verify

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
	// startupGrace is how long a new pod or node may take to get Ready.
	startupGrace = 3 * time.Minute
	// lookAgain is when something that is starting is worth another look.
	lookAgain = 10 * time.Second
)

// Health checks what kOps' validation would: that all nodes and critical pods
// are Ready. Those that are just starting are waited for. The check is cluster.health.
func (c *Cluster) Health(ctx context.Context) issuer.Checks {
	const id = "cluster.health"
	now, err := c.Now(ctx)
	if err != nil {
		return issuer.Checks{unknown(id, "look at the cluster", err)}
	}
	nodes, err := kube.Collect(ctx, c.client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (issuer.Check, bool) {
		if kube.IsNodeReady(node) {
			return issuer.Check{Result: issuer.Pass, Subject: node.Name}, true
		}
		return nodeNotReady(id, node, now), true
	})
	if err != nil {
		return issuer.Checks{unknown(id, "list the nodes", err)}
	}
	exists := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		exists[node.Subject] = true
	}
	nodes = slices.DeleteFunc(nodes, func(c issuer.Check) bool { return c.Result == issuer.Pass })
	pods, err := kube.Collect(ctx, c.client.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: kube.Unfinished}, func(pod *corev1.Pod) (issuer.Check, bool) {
		if !kube.IsCritical(pod) || kube.IsReady(pod) || isLeaving(pod, exists) {
			return issuer.Check{}, false
		}
		return podNotReady(id, pod, now), true
	})
	if err != nil {
		pods = issuer.Checks{unknown(id, "list the pods", err)}
	}
	return orPass(id, slices.Concat(nodes, pods), "all nodes and critical pods are Ready")
}

func nodeNotReady(id string, node *corev1.Node, now time.Time) issuer.Check {
	check := issuer.Check{
		ID: id, Result: issuer.Fail, Subject: node.Name,
		Message: fmt.Sprintf("node %s is not Ready", node.Name),
		Remedy:  "Repair or replace it: kOps rolls nothing while the cluster fails validation.",
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Message != "" {
			check.Message += ": " + condition.Message
		}
		// Unknown, unlike False, means that its kubelet has fallen silent.
		if condition.Status == corev1.ConditionFalse && now.Sub(node.CreationTimestamp.Time) < startupGrace {
			check.Result, check.Until, check.Remedy = issuer.Waiting, now.Add(lookAgain), "It is new. Give it a moment."
		}
	}
	return check
}

func podNotReady(id string, pod *corev1.Pod, now time.Time) issuer.Check {
	check := podFinding(id, issuer.Fail, pod, "is not Ready: "+kube.Trouble(pod),
		fmt.Sprintf("Find the cause with `kubectl -n %s describe pod %s`.", pod.Namespace, pod.Name))
	if now.Sub(pod.CreationTimestamp.Time) < startupGrace && !kube.IsStuck(pod) {
		check.Result, check.Until, check.Remedy = issuer.Waiting, now.Add(lookAgain), "It is new. Give it a moment."
	}
	return check
}
