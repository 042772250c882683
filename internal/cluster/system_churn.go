package cluster

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/sleep"
)

// isExcused reports whether the coming or going of a node is enough to explain
// that the pod is unready, restarts or has no log to read. Such a pod is left
// out and not waited for, as a cluster that scales has one at most times.
// Nothing excuses a rejection in its log.
func (p *systemPod) isExcused() bool {
	return p.gone || p.node.leaving || (p.node.booting && !p.node.runsAPIServer() && isNodeAgent(p.Pod))
}

// findDeparted looks again at the pods whose logs could not be read, and marks
// those that have gone since they were listed, or whose machine has.
func (c *Cluster) findDeparted(ctx context.Context, v *systemView) {
	ctx, cancel := context.WithTimeout(ctx, logBudget)
	defer cancel()
	unread := map[*nodeStatus][]*systemPod{}
	for _, p := range v.pods {
		if !p.isExcused() && slices.ContainsFunc(p.logs, func(log containerLog) bool { return log.err != nil && !apierrors.IsForbidden(log.err) }) {
			unread[p.node] = append(unread[p.node], p)
		}
	}
	inParallel(slices.Collect(maps.Keys(unread)), func(node *nodeStatus) struct{} {
		if c.markGone(ctx, node.name, unread[node]) > 0 && c.hasStopped(ctx, node.name, v.now) {
			node.booting, node.leaving = false, true
		}
		return struct{}{}
	})
}

// markGone marks those of a node's pods that are deleted or terminating, and returns how many others there are.
func (c *Cluster) markGone(ctx context.Context, node string, pods []*systemPod) (left int) {
	options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node + "," + kube.Unfinished}
	present, err := kube.Collect(ctx, c.client.CoreV1().Pods("").List, options, func(pod *corev1.Pod) (types.UID, bool) {
		return pod.UID, pod.DeletionTimestamp == nil
	})
	for _, p := range pods {
		if p.gone = err == nil && !slices.Contains(present, p.UID); !p.gone {
			left++
		}
	}
	return left
}

// hasStopped tells a terminated machine, whose Node stays Ready for most of a
// minute, from a running one whose kubelet can't be reached. The latter renews
// its Lease four times in the Lease's duration. In doubt it returns false.
func (c *Cluster) hasStopped(ctx context.Context, name string, now time.Time) bool {
	const longestLease = 2 * time.Minute
	var renewed *metav1.MicroTime
	for began := time.Now(); ; {
		node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return apierrors.IsNotFound(err)
		}
		if kube.StateOfNode(node, now) == kube.NodeLeaving {
			return true
		}
		if !kube.IsNodeReady(node) {
			return false // it has been down for too long to be leaving
		}
		watched := time.Since(began)
		lease, err := c.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
		if err != nil || lease.Spec.RenewTime == nil || (renewed != nil && !renewed.Equal(lease.Spec.RenewTime)) {
			return false
		}
		renewed = lease.Spec.RenewTime
		duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		if duration <= 0 || duration > longestLease {
			return false
		}
		// One and a half renewal periods.
		if watched > duration*3/8 {
			return true
		}
		if sleep.For(ctx, duration/40) != nil {
			return false
		}
	}
}
