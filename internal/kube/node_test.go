package kube

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestStateOfNode(t *testing.T) {
	const (
		yes, no, silent = corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown
		recent, long    = time.Minute, time.Hour
		scaleDown       = "ToBeDeletedByClusterAutoscaler"
	)
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for name, test := range map[string]struct {
		age, since     time.Duration
		ready          corev1.ConditionStatus
		message, taint string
		deleted        bool
		want           NodeState
	}{
		"Ready":                       {age: long, ready: yes, want: NodeSettled},
		"new and Ready":               {age: recent, ready: yes, want: NodeSettled},
		"new with no status":          {age: recent, want: NodeBooting},
		"new with no network":         {age: recent, ready: no, want: NodeBooting},
		"new and not initialized":     {age: recent, ready: yes, taint: "node.cloudprovider.kubernetes.io/uninitialized", want: NodeBooting},
		"never got Ready":             {age: long, since: long, ready: no, want: NodeSettled},
		"old and just broken":         {age: long, since: recent, ready: no, want: NodeSettled},
		"cordoned":                    {age: long, ready: yes, taint: corev1.TaintNodeUnschedulable, want: NodeSettled},
		"being scaled down":           {age: long, since: long, ready: yes, taint: scaleDown, want: NodeLeaving},
		"scaled down while booting":   {age: recent, since: recent, ready: no, taint: scaleDown, want: NodeLeaving},
		"deleted, with a finalizer":   {age: long, since: long, ready: yes, deleted: true, want: NodeLeaving},
		"shutting down":               {age: long, since: recent, ready: no, message: "node is shutting down", want: NodeLeaving},
		"just fallen silent":          {age: long, since: recent, ready: silent, want: NodeLeaving},
		"silent for long":             {age: long, since: long, ready: silent, want: NodeSettled},
		"marked, and silent for long": {age: long, since: long, ready: silent, taint: scaleDown, want: NodeSettled},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-test.age))}}
		if test.ready != "" {
			node.Status.Conditions = []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: test.ready, Message: test.message, LastTransitionTime: metav1.NewTime(now.Add(-test.since)),
			}}
		}
		if test.taint != "" {
			node.Spec.Taints = []corev1.Taint{{Key: test.taint}}
		}
		if test.deleted {
			node.DeletionTimestamp = &metav1.Time{Time: now}
		}
		if got := StateOfNode(node, now); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
