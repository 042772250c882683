package kube

import corev1 "k8s.io/api/core/v1"

// Costs returns the lesser costs of a pod's eviction, which need no consent.
// Each completes "evicting it would ".
func (inv *Inventory) Costs(pod *corev1.Pod) (costs []string) {
	node := inv.Nodes[pod.Spec.NodeName]
	switch {
	case node == nil:
		return nil
	case IsDaemon(pod) && IsNodeLocalDNS(Workload(pod)):
		return []string{"cut each node's DNS for some seconds"}
	case IsDaemon(pod): // it comes back to the same node
		return nil
	}
	if why := inv.Misfit(pod, node); why != "" {
		costs = append(costs, "move a pod off a node that "+why+", with no promise of room elsewhere")
	}
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		if claimed := inv.claimed(pod, v); (v.HostPath != nil || claimed.local && claimed.nodes == nil) && Writes(pod, v.Name) {
			costs = append(costs, "leave the volume "+v.Name+" behind if the new pod gets another node")
		}
	}
	return costs
}
