package cluster_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// addNode adds a worker of that age, until the test ends.
func addNode(t *testing.T, c *testcluster.Cluster, name string, age time.Duration, change ...func(*corev1.Node)) {
	t.Helper()
	node := testcluster.Node(name)
	for _, apply := range change {
		apply(node)
	}
	_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	noError(t, err)
	c.Backdate(t, node, age)
	t.Cleanup(func() { _ = c.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}) }) // the test may have deleted it
}

// readyIs sets the condition Ready, as of some time ago.
func readyIs(status corev1.ConditionStatus, ago time.Duration) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.Conditions[0].Status, node.Status.Conditions[0].LastTransitionTime = status, metav1.NewTime(time.Now().Add(-ago))
	}
}

func withRole(role string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		delete(node.Labels, "node-role.kubernetes.io/node")
		if role != "" {
			node.Labels["node-role.kubernetes.io/"+role] = ""
		}
	}
}

// What stops kOps' roll of an API server must not be open, and what doesn't must be.
func TestHealthAgreesWithKopsValidation(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	cluster := connectTo(t, c.Config)
	type nodeChanges = []func(*corev1.Node)
	const old, young = time.Hour, time.Second
	const nodeCritical, clusterCritical = "system-node-critical", "system-cluster-critical"
	noNetwork := func(node *corev1.Node) {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue})
	}
	down, justSilent := readyIs(corev1.ConditionFalse, old), readyIs(corev1.ConditionUnknown, time.Second)
	crashing := func(pod *corev1.Pod) { waitingFor("CrashLoopBackOff")(pod); restarted(5, 0)(pod) }
	starting := waitingFor("ContainerCreating")
	failed := func(pod *corev1.Pod) { starting(pod); pod.Status.Phase = corev1.PodFailed }
	neverAdmitted := func(pod *corev1.Pod) { pod.Status = corev1.PodStatus{Phase: corev1.PodFailed} }
	unscheduled := func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{Phase: corev1.PodPending} }
	gated := func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse }
	orphaned := func(pod *corev1.Pod) { starting(pod); pod.Spec.NodeName = "terminated" }

	for _, tc := range []struct {
		name     string
		age      time.Duration
		node     nodeChanges
		priority string
		pod      func(*corev1.Pod)
		want     issuer.Result
		text     string
	}{
		{"a worker that is down", old, nodeChanges{down}, nodeCritical, crashing, issuer.Warn, "node n is not Ready"},
		{"a worker that boots", young, nodeChanges{down}, nodeCritical, starting, issuer.Pass, ""},
		{"one that has no role yet", young, nodeChanges{down, withRole("")}, nodeCritical, starting, issuer.Pass, ""},
		{"a worker that has just stopped", old, nodeChanges{justSilent}, nodeCritical, starting, issuer.Pass, ""},
		{"a worker that has gone", old, nil, nodeCritical, orphaned, issuer.Pass, ""},
		{"a worker's agent that crashes", old, nil, nodeCritical, crashing, issuer.Warn, "CrashLoopBackOff"},
		{"the same on a node of no group", old, nodeChanges{withRole("")}, nodeCritical, crashing, issuer.Fail, "CrashLoopBackOff"},
		{"the same on an API server's node", old, nodeChanges{withRole("api-server")}, nodeCritical, crashing, issuer.Fail, "CrashLoopBackOff"},
		{"an agent that can't be scheduled", old, nil, nodeCritical, unscheduled, issuer.Fail, "Pending"},
		{"a cluster-critical pod that crashes on a worker", old, nil, clusterCritical, crashing, issuer.Fail, "CrashLoopBackOff"},
		{"one that starts on a new worker", young, nil, clusterCritical, starting, issuer.Waiting, "ContainerCreating"},
		{"one that is caught on a stopped worker", old, nodeChanges{justSilent}, clusterCritical, starting, issuer.Waiting, "ContainerCreating"},
		{"one that has failed", old, nil, clusterCritical, failed, issuer.Fail, "has failed"},
		{"one that failed before it had containers", old, nil, clusterCritical, neverAdmitted, issuer.Pass, ""},
		{"one whose containers are ready though it is not", old, nil, clusterCritical, gated, issuer.Pass, ""},
		{"an ordinary pod that crashes", old, nil, "", crashing, issuer.Pass, ""},
		{"an API server's node that is down", old, nodeChanges{down, withRole("api-server")}, "", nil, issuer.Fail, "node n is not Ready"},
		{"or has no network", old, nodeChanges{noNetwork, withRole("api-server")}, "", nil, issuer.Fail, "NetworkUnavailable"},
		{"or boots", young, nodeChanges{down, withRole("control-plane")}, "", nil, issuer.Waiting, "node n is not Ready"},
		{"or has just stopped", old, nodeChanges{justSilent, withRole("control-plane")}, "", nil, issuer.Waiting, "node n is not Ready"},
		{"a control-plane node without its static pods", old, nodeChanges{withRole("control-plane")}, "", nil, issuer.Fail, "has no kube-apiserver pod"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			addNode(t, c, "n", tc.age, tc.node...)
			if tc.pod != nil {
				pod := systemRig{Cluster: c}.agent(t, "kube-system", "p", onNode("n"), tc.pod, func(pod *corev1.Pod) { pod.Spec.PriorityClassName = tc.priority })
				c.Backdate(t, pod, old)
			}
			checks := cluster.Health(t.Context())
			if len(checks) != 1 || checks[0].Result != tc.want || !strings.Contains(checks[0].Message, tc.text) {
				t.Errorf("got %+v, want %s with %q", checks, tc.want, tc.text)
			}
		})
	}

	t.Run("a control-plane node that has lost its scheduler", func(t *testing.T) {
		node := c.Servers[0].Node
		c.Backdate(t, testcluster.Node(node), old)
		noError(t, c.Client.CoreV1().Pods("kube-system").Delete(t.Context(), "kube-scheduler-"+node, *metav1.NewDeleteOptions(0)))
		if checks := cluster.Health(t.Context()); !slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Blocks() && strings.Contains(c.Message, "no kube-scheduler") }) {
			t.Errorf("got %+v", checks)
		}
	})
}
