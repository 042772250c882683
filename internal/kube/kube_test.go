package kube

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func owned(kind, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod"}}
	if kind != "" {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}
	}
	return pod
}

func mounting(pod *corev1.Pod, path string, readOnly bool) *corev1.Pod {
	pod.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}}}
	pod.Spec.InitContainers = []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v", ReadOnly: readOnly}}}}
	return pod
}

func TestWhatAPodIs(t *testing.T) {
	replica := owned("ReplicaSet", "web-5d9")
	replica.Labels = map[string]string{"pod-template-hash": "5d9"}
	static := owned("Node", "n1")
	static.Name, static.Spec.NodeName, static.Annotations = "kube-proxy-n1", "n1", map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	for _, c := range []struct {
		pod           *corev1.Pod
		workload, cni string
	}{
		{owned("", ""), "Pod/pod", ""},
		{replica, "Deployment/web", ""},
		{owned("ReplicaSet", "web-5d9"), "ReplicaSet/web-5d9", ""},
		{static, "StaticPod/kube-proxy", ""},
		{owned("DaemonSet", "aws-node"), "DaemonSet/aws-node", "amazon-vpc"},
		{owned("StatefulSet", "cilium"), "StatefulSet/cilium", ""},
		{mounting(owned("DaemonSet", "mesh"), "/etc/cni/net.d/", false), "DaemonSet/mesh", "mesh"},
		{mounting(owned("DaemonSet", "scanner"), "/etc/cni/net.d", true), "DaemonSet/scanner", ""},
		{mounting(owned("DaemonSet", "logs"), "/var/log", false), "DaemonSet/logs", ""},
	} {
		cni, _ := CNI(c.pod)
		if Workload(c.pod) != c.workload || cni != c.cni || IsSystem(c.pod, nil) != (c.cni != "") || !IsSystem(c.pod, []string{"ns"}) {
			t.Errorf("%s: got %s, CNI %q, system %t", c.workload, Workload(c.pod), cni, IsSystem(c.pod, nil))
		}
	}
}

func TestObstacle(t *testing.T) {
	fine := &Inventory{accounts: setOf([]string{"ns/default"})}
	for _, c := range []struct {
		inventory *Inventory
		kind, why string
	}{
		{fine, "ReplicaSet", ""},
		{fine, "", "bare pod"},
		{fine, "Job", "running Job"},
		{fine, "Workflow", "not known to recreate"},
		{&Inventory{}, "DaemonSet", `"default" no longer exists`},
		{&Inventory{terminating: setOf([]string{"ns"})}, "DaemonSet", "terminating"},
	} {
		got := c.inventory.Obstacle(owned(c.kind, "x"))
		if (got == nil) != (c.why == "") || (got != nil && (!strings.Contains(got.Cause, c.why) || got.Remedy == "")) {
			t.Errorf("%s: got %+v, want %q", c.kind, got, c.why)
		}
	}
}
