package kube

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Unfinished is the field selector for pods that have not run to their end.
const Unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// plugins maps the names of network plugins' DaemonSets to the plugins.
var plugins = map[string]string{
	"antrea-agent":            "antrea",
	"aws-node":                "amazon-vpc",
	"calico-node":             "calico",
	"canal":                   "canal",
	"cilium":                  "cilium",
	"istio-cni-node":          "istio-cni",
	"kindnet":                 "kindnet",
	"kopeio-networking-agent": "kopeio",
	"kube-flannel-ds":         "flannel",
	"kube-multus-ds":          "multus",
	"kube-router":             "kube-router",
	"linkerd-cni":             "linkerd-cni",
	"weave-net":               "weave",
}

// CNI returns the network plugin that a pod is the node agent of. That is a
// DaemonSet with a well-known name, or any that can write to the host's CNI
// configuration, as chained plugins do.
func CNI(pod *corev1.Pod) (string, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "DaemonSet" {
		return "", false
	}
	for _, name := range []string{owner.Name, pod.Labels["k8s-app"]} {
		if plugin, ok := plugins[name]; ok {
			return plugin, true
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil && isCNIConfig(volume.HostPath.Path) && Writes(pod, volume.Name) {
			return owner.Name, true
		}
	}
	return "", false
}

func isCNIConfig(hostPath string) bool {
	clean := path.Clean(hostPath)
	return clean == "/etc/cni" || strings.Contains(clean+"/", "/cni/net.d/")
}

// Writes reports whether any of a pod's containers can write to the volume.
func Writes(pod *corev1.Pod, volume string) bool {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for _, mount := range containers[i].VolumeMounts {
				if mount.Name == volume && !mount.ReadOnly {
					return true
				}
			}
		}
	}
	return false
}

// IsSystem reports whether the cluster depends on a pod: it has a system
// priority class, is in kube-system or one of the namespaces, or is part of a CNI.
func IsSystem(pod *corev1.Pod, namespaces []string) bool {
	if IsCritical(pod) || pod.Namespace == metav1.NamespaceSystem || slices.Contains(namespaces, pod.Namespace) {
		return true
	}
	_, ok := CNI(pod)
	return ok
}

// IsKopsAddon reports whether a pod is part of one of kOps' own add-ons. kOps also
// labels the workloads that users store with their cluster, which are no system pods.
func IsKopsAddon(pod *corev1.Pod) bool {
	return pod.Labels["kops.k8s.io/managed-by"] == "kops" && IsSystem(pod, nil)
}

// IsCritical reports whether a pod has a system priority class. Those are the
// pods that kOps' validation looks at.
func IsCritical(pod *corev1.Pod) bool {
	return pod.Spec.PriorityClassName == "system-node-critical" || pod.Spec.PriorityClassName == "system-cluster-critical"
}

// IsNodeLocalDNS reports whether a workload, given as KIND/NAME, is the DNS cache
// of each node. Restarting one of its pods cuts that node's DNS for some seconds.
func IsNodeLocalDNS(workload string) bool {
	return workload == "DaemonSet/node-local-dns"
}

// IsDaemon reports whether a DaemonSet owns a pod.
func IsDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

// IsMirror reports whether a pod only shows a static pod.
func IsMirror(pod *corev1.Pod) bool {
	_, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return ok
}

// IsJob reports whether a Job owns a pod.
func IsJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "Job"
}

// IsOwnJob reports whether a pod is that of the verify Job in deploy/.
func IsOwnJob(pod *corev1.Pod) bool {
	return IsJob(pod) && pod.Labels["app.kubernetes.io/name"] == "issuer-migrate"
}

// IsFinished reports whether all of a pod's containers have ended for good.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsReady reports whether a pod has the condition Ready.
func IsReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// IsNodeReady reports whether a node has the condition Ready.
func IsNodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Account returns the name of a pod's ServiceAccount.
func Account(pod *corev1.Pod) string {
	if pod.Spec.ServiceAccountName == "" {
		return "default"
	}
	return pod.Spec.ServiceAccountName
}

// Workload returns the KIND/NAME of what owns a pod, such as "Deployment/web",
// from the pod alone. A bare pod is "Pod/NAME" and a mirror pod "StaticPod/NAME",
// without the node's name.
func Workload(pod *corev1.Pod) string {
	if IsMirror(pod) {
		return "StaticPod/" + strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return "Pod/" + pod.Name
	}
	if hash := pod.Labels["pod-template-hash"]; owner.Kind == "ReplicaSet" && hash != "" {
		if name, ok := strings.CutSuffix(owner.Name, "-"+hash); ok {
			return "Deployment/" + name
		}
	}
	return owner.Kind + "/" + owner.Name
}

// Subject returns a pod's NAMESPACE/NAME, as a check names it.
func Subject(pod *corev1.Pod) string {
	return pod.Namespace + "/" + pod.Name
}

// Owner returns the NAMESPACE/NAME of a pod's workload, as a check names it.
func Owner(pod *corev1.Pod) string {
	_, name, _ := strings.Cut(Workload(pod), "/")
	return pod.Namespace + "/" + name
}
