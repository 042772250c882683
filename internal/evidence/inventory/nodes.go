package inventory

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// Nodes returns all nodes, sorted by name. now is the cluster's time.
func Nodes(ctx context.Context, client kubernetes.Interface, now time.Time) ([]*holders.Node, error) {
	nodes, err := kube.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (*holders.Node, bool) {
		kept := &holders.Node{
			Name:    node.Name,
			Created: node.CreationTimestamp.Time,
			State:   kube.StateOfNode(node, now),
			Windows: node.Labels[corev1.LabelOSStable] == "windows" || node.Status.NodeInfo.OperatingSystem == "windows",
		}
		if ready := kube.NodeReadyCondition(node); ready.Status != corev1.ConditionTrue {
			kept.Unready = strings.TrimSuffix(cmp.Or(ready.Message, ready.Reason, "its kubelet has not reported"), ".")
			kept.OnlyNetwork = ready.Status == corev1.ConditionFalse && strings.Contains(ready.Message, "NetworkReady=false")
		}
		return kept, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	return nodes, nil
}
