package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// controlPlanePods are the k8s-app labels of the pods that kOps wants on a control-plane node.
var controlPlanePods = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

// Health checks what kOps validates before and after it replaces an API server:
// the nodes that run one, their static pods, and the critical pods, but for the
// node-critical ones of workers. Other nodes and their agents only get warnings.
// What is starting or leaving is waited for. The check is cluster.health.
//
// The rules are those of kOps' pkg/validation, as hasFailureRelevantToGroup in
// pkg/instancegroups narrows them. kOps also asks the cloud for instances that
// have not joined, which the cluster doesn't show.
func (c *Cluster) Health(ctx context.Context) issuer.Checks {
	now, err := c.Now(ctx)
	if err != nil {
		return issuer.Checks{kube.Unknown(check.ClusterHealth, "look at the cluster", err)}
	}
	pods, err := kube.Collect(ctx, c.client.CoreV1().Pods("").List, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded"}, func(pod *corev1.Pod) (*corev1.Pod, bool) {
		if controlPlanePod(pod) == "" && !failsValidation(pod) {
			return nil, false
		}
		return pod.DeepCopy(), true // so that its page can be freed
	})
	if err != nil {
		return issuer.Checks{kube.Unknown(check.ClusterHealth, "list the pods", err)}
	}
	nodes, err := c.listNodes(ctx, now)
	if err != nil {
		return issuer.Checks{kube.Unknown(check.ClusterHealth, "look at the cluster", err)}
	}
	return issuer.OrPass(check.ClusterHealth, judgeHealth(nodes, pods, now), "the API servers' nodes and the critical pods are ready, as kOps' validation requires")
}

func judgeHealth(nodes map[string]*nodeStatus, pods []*corev1.Pod, now time.Time) issuer.Checks {
	present := map[string][]string{}
	for _, pod := range pods {
		if app := controlPlanePod(pod); app != "" {
			present[pod.Spec.NodeName] = append(present[pod.Spec.NodeName], app)
		}
	}
	var findings issuer.Checks
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if finding, found := nodeHealth(nodes[name], present[name], now); found {
			findings = append(findings, finding)
		}
	}
	for _, pod := range pods {
		if node, exists := nodeOf(pod, nodes); exists && failsValidation(pod) {
			if finding, found := podHealth(pod, node, now); found {
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

// controlPlanePod returns which of controlPlanePods a pod is, if any.
func controlPlanePod(pod *corev1.Pod) string {
	if app := pod.Labels["k8s-app"]; pod.Namespace == metav1.NamespaceSystem && slices.Contains(controlPlanePods, app) {
		return app
	}
	return ""
}

// failsValidation goes by the phase and the containers, as kOps does, and not by the condition Ready.
func failsValidation(pod *corev1.Pod) bool {
	if !kube.IsCritical(pod) || pod.Status.Phase == corev1.PodSucceeded {
		return false
	}
	return pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodUnknown ||
		slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return !status.Ready })
}

// nodeHealth judges a node that has the given ones of controlPlanePods.
func nodeHealth(node *nodeStatus, present []string, now time.Time) (issuer.Check, bool) {
	problem := node.problem
	missing := slices.IndexFunc(controlPlanePods, func(app string) bool { return !slices.Contains(present, app) })
	if problem == "" && node.role == roleControlPlane && missing >= 0 {
		problem = "has no " + controlPlanePods[missing] + " pod"
	}
	finding := issuer.Check{
		ID: check.ClusterHealth, Result: issuer.Fail, Subject: node.name,
		Message: "node " + node.name + " " + problem,
		Remedy:  "Repair or replace it: kOps replaces no API server while the cluster fails validation.",
	}
	// A new control-plane node has its static pods before it has its labels.
	counts := node.runsAPIServer() || (node.role == roleNone && len(present) > 0)
	switch {
	case problem == "" || (!counts && node.isChanging()):
		return issuer.Check{}, false
	case !counts:
		finding.Result, finding.Remedy = issuer.Warn, "This doesn't stop kOps from replacing API servers. Repair or replace the node before the drop."
	case node.booting:
		finding = waitFor(finding, now, "It is new.")
	case node.leaving:
		finding = waitFor(finding, now, "It seems to be on its way out.")
	}
	return finding, true
}

// podHealth judges a pod that fails validation.
func podHealth(pod *corev1.Pod, node *nodeStatus, now time.Time) (issuer.Check, bool) {
	// kOps holds a node-critical pod against its node's group, and against all groups if there is none.
	inWorkerGroup := node.role == roleWorker || (node.role == roleNone && node.isChanging())
	ignored := inWorkerGroup && pod.Spec.PriorityClassName == "system-node-critical"
	finding := podNotReady(check.ClusterHealth, pod, node, now)
	switch {
	case pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) < startupGrace:
		return issuer.Check{}, false // kOps waits for it to go
	case node.leaving:
		finding = waitFor(finding, now, "Its node seems to be on its way out.")
	case pod.DeletionTimestamp != nil:
		finding = podFinding(check.ClusterHealth, issuer.Fail, pod, "is stuck terminating",
			fmt.Sprintf("Look at its finalizers and its node with `kubectl -n %s describe pod %s`.", pod.Namespace, pod.Name))
	case pod.Status.Phase == corev1.PodFailed:
		finding = podFinding(check.ClusterHealth, issuer.Fail, pod, "has failed, and kOps counts it for as long as it exists",
			fmt.Sprintf("Remove it with `kubectl -n %s delete pod %s`.", pod.Namespace, pod.Name))
	}
	if !ignored {
		return finding, true
	}
	// The warning about an unready node covers its pods.
	found := finding.Result == issuer.Fail && node.problem == ""
	finding.Result = issuer.Warn
	return finding, found
}
