package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Nodes has every Node by name, cut down to what decides whether a pod can leave it and come back.
type Nodes map[string]*corev1.Node

// ListNodes lists the cluster's Nodes.
func ListNodes(ctx context.Context, client kubernetes.Interface) (Nodes, error) {
	list, err := Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (*corev1.Node, bool) {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp},
			Spec:       corev1.NodeSpec{Taints: node.Spec.Taints, Unschedulable: node.Spec.Unschedulable},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{NodeReadyCondition(node)}},
		}, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	nodes := make(Nodes, len(list))
	for _, node := range list {
		nodes[node.Name] = node
	}
	return nodes, nil
}

// Removed reports whether a node is gone, or marked for removal.
func (n Nodes) Removed(name string) bool {
	node := n[name]
	return node == nil || node.DeletionTimestamp != nil || hasTaint(node, removalTaints)
}

// Silent reports whether a node's kubelet has stopped reporting. A node that
// is merely not Ready, as for lack of a CNI, still starts and stops pods.
func (n Nodes) Silent(name string) bool {
	return n[name] != nil && NodeReadyCondition(n[name]).Status == corev1.ConditionUnknown
}

// Leaving reports whether a node is gone, or [NodeLeaving].
func (n Nodes) Leaving(name string) bool {
	return n[name] == nil || StateOfNode(n[name], time.Now()) == NodeLeaving
}
