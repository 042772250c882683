package cluster

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
)

// newProbeSite starts a cluster whose only node is that of its API server.
func newProbeSite(t *testing.T) site {
	t.Helper()
	cluster := testcluster.Start(t)
	verify, err := New(cluster.Config, nil)
	made(t)(nil, err)
	return site{Cluster: cluster, verify: verify}
}

func succeed(pod *corev1.Pod) {
	setState(pod, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}})
}

// addNodeWith adds a node whose condition Ready has had the status for a while. It is removed when the test ends.
func (s site) addNodeWith(t *testing.T, name string, status corev1.ConditionStatus, since time.Duration) {
	node := testcluster.Node(name)
	node.Status.Conditions[0].Status, node.Status.Conditions[0].LastTransitionTime = status, metav1.NewTime(time.Now().Add(-since))
	if _, err := s.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
		t.Error(err)
	}
	t.Cleanup(func() { _ = s.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}) }) // it may be gone
}

func (s site) deleteNode(t *testing.T, name string) {
	if err := s.Client.CoreV1().Nodes().Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
		t.Error(err)
	}
}

// setNodeReady changes a node's condition Ready, as kubelet or the node controller would.
func (s site) setNodeReady(t *testing.T, name string, status corev1.ConditionStatus) {
	patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}]}}`, status, time.Now().UTC().Format(time.RFC3339))
	if _, err := s.Client.CoreV1().Nodes().PatchStatus(t.Context(), name, []byte(patch)); err != nil {
		t.Error(err)
	}
}

func TestProbesWhileNodesComeAndGo(t *testing.T) {
	t.Parallel()
	s := newProbeSite(t)
	short := Probes{Timeout: 4 * time.Second}

	t.Run("sandboxes pass though some node is always booting or leaving", func(t *testing.T) {
		s.addNodeWith(t, "comes-up", corev1.ConditionFalse, 0)
		s.addNodeWith(t, "terminated", corev1.ConditionUnknown, 0)
		s.addNodeWith(t, "scaled-down", corev1.ConditionTrue, 0)
		stop := s.playKubelets(t, func(pod *corev1.Pod) {
			switch node := pod.Spec.NodeName; node {
			case "terminated", "scaled-down":
				s.deleteNode(t, node)
				s.addNodeWith(t, "successor-of-"+node, corev1.ConditionFalse, 0)
			default:
				s.setNodeReady(t, node, corev1.ConditionTrue)
				succeed(pod)
			}
		})
		// A probe whose node has gone must not sit out its timeout, which is longer than this context.
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		checks := s.verify.Sandboxes(ctx, Probes{Timeout: time.Hour})
		stop()
		wantFindings(t, checks, "nodes.sandbox", map[string]string{"": "pass: every node (2)"})
	})

	t.Run("sandboxes wait for a node that takes longer than the probe", func(t *testing.T) {
		s.addNodeWith(t, "booting", corev1.ConditionFalse, 0)
		s.addNodeWith(t, "up-too-late", corev1.ConditionFalse, 0)
		s.addNodeWith(t, "falls-silent", corev1.ConditionTrue, 0)
		s.addNodeWith(t, "long-silent", corev1.ConditionUnknown, time.Hour)
		stop := s.playKubelets(t, func(pod *corev1.Pod) {
			switch node := pod.Spec.NodeName; node {
			case "booting":
			case "up-too-late":
				s.setNodeReady(t, node, corev1.ConditionTrue)
			case "falls-silent":
				s.setNodeReady(t, node, corev1.ConditionUnknown)
			default:
				succeed(pod)
			}
		})
		checks := s.verify.Sandboxes(t.Context(), short)
		stop()
		wantFindings(t, checks, "nodes.sandbox", map[string]string{
			"booting": "waiting: it is booting", "up-too-late": "waiting: it is booting", "falls-silent": "waiting: it is leaving",
			"long-silent": "unknown: not Ready",
		})
	})

	t.Run("holders wait for old nodes, and leave out those that are new or gone", func(t *testing.T) {
		s.addNodeWith(t, "silent", corev1.ConditionUnknown, 0)
		s.addNodeWith(t, "long-silent", corev1.ConditionUnknown, time.Hour)
		s.addNodeWith(t, "goes", corev1.ConditionTrue, 0)
		s.addNodeWith(t, "full", corev1.ConditionTrue, 0)
		for _, node := range []string{"silent", "long-silent", "goes"} {
			pod := testcluster.Pod("agents", "on-"+node, node)
			pod.Spec.PriorityClassName = "system-node-critical"
			s.AddPod(t, pod)
		}
		search := switchedAt(nextSecond())
		search.NodeProbe, search.Probes = true, short
		s.addNodeWith(t, "joins", corev1.ConditionFalse, 0)
		stop := s.playKubelets(t, func(pod *corev1.Pod) {
			switch node := pod.Spec.NodeName; node {
			case "silent", "joins":
			case "full":
				pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "OutOfpods"
			default:
				s.deleteNode(t, node)
			}
		})
		evidence := s.holders(t, search)
		stop()
		wantFindings(t, evidence.Checks, "holders.nodes", map[string]string{
			"silent": "waiting: it is leaving", "long-silent": "unknown: not Ready", "full": "unknown: no room",
		})
		wantHolders(t, evidence, "agents", "Pod/on-silent holds waiting", "Pod/on-goes holds waiting", "Pod/on-long-silent holds fail")
	})
}
