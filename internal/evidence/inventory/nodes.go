package inventory

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// Nodes returns all nodes, sorted by name.
func Nodes(ctx context.Context, client kubernetes.Interface) ([]*holders.Node, error) {
	nodes, err := kube.Collect(ctx, client.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (*holders.Node, bool) {
		kept := &holders.Node{
			Name:    node.Name,
			Created: node.CreationTimestamp.Time,
			Windows: node.Labels[corev1.LabelOSStable] == "windows" || node.Status.NodeInfo.OperatingSystem == "windows",
		}
		if kube.IsNodeReady(node) {
			return kept, true
		}
		kept.Unready = "its kubelet has not reported"
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				kept.Unready = strings.TrimSuffix(cmp.Or(condition.Message, condition.Reason, kept.Unready), ".")
				kept.OnlyNetwork = condition.Status == corev1.ConditionFalse && strings.Contains(condition.Message, "NetworkReady=false")
			}
		}
		return kept, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	return nodes, nil
}
