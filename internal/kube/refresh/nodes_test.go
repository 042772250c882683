package refresh_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kube/refresh"
)

const cordon = `{"spec":{"unschedulable":true}}`

func boundTo(node string) edit {
	return func(spec *corev1.PodSpec) { spec.NodeName = node }
}

func testDryRunNamesTheCosts(t *testing.T, r *rig) {
	r.addNode("forecast")
	r.deployment("guarded", 2)
	r.deployment("lone", 1)
	r.deployment("moving", 2, boundTo("forecast"))
	r.deployment("plain", 2)
	r.deployment("scratch", 2, withVolume("cache", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt"}}), mounting("cache"))
	pods := r.awaitReady(9)
	r.budget(2, "guarded")
	r.patchNode("forecast", cordon)
	would, findings := r.run(pods, refresh.Options{DryRun: true})
	wantChecks(t, findings,
		"refresh.budget fail PodDisruptionBudget guarded, which allows no eviction",
		"refresh.budget fail PodDisruptionBudget guarded, which allows no eviction",
		"refresh.disruption warn only Ready replica",
		"refresh.disruption warn off a node that is cordoned",
		"refresh.disruption warn leave the volume cache behind")
	if !slices.Equal(would, pods[2:]) || len(r.survivors(pods)) != len(pods) {
		t.Errorf("would replace %v", would)
	}
}

func testPodWithNowhereToGoIsLeft(t *testing.T, r *rig) {
	const node = "unschedulable"
	r.addNode(node)
	_, err := r.Client.CoreV1().PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "disk"},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disk"}},
			ClaimRef:               &corev1.ObjectReference{Namespace: r.namespace, Name: "data"},
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: nodeNamed(node)},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	r.statefulSet("affinity", 1, pinnedTo(node))
	r.deployment("selector", 1, boundTo(node), r.inOwnPool)
	r.statefulSet("volume", 1, boundTo(node), withVolume("data", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}))
	pods := r.awaitReady(3)
	r.patchNode(node, cordon)
	for _, dryRun := range []bool{true, false} {
		replaced, findings := r.run(pods, refresh.Options{DryRun: dryRun, Timeout: time.Second})
		wantFindings(t, findings, "refresh.obstacle", slices.Repeat([]string{"could not be scheduled again: its node " + node + " is cordoned"}, 3)...)
		if len(replaced) > 0 {
			t.Errorf("replaced %v", replaced)
		}
	}
}

func testJoiningNodeHoldsNothingUp(t *testing.T, r *rig) {
	r.addNode("joined-1")
	r.addNode("joined-2")
	r.daemonSet("agent", "", r.inOwnPool)
	pods := r.awaitReady(2)
	time.Sleep(time.Second) // the cluster's times are whole seconds
	r.change(func() { r.dead["joining"] = true })
	r.addNode("joining")
	eventually(t, "the new node's pod", func() bool {
		set, err := r.Client.AppsV1().DaemonSets(r.namespace).Get(t.Context(), "agent", metav1.GetOptions{})
		return err == nil && set.Status.CurrentNumberScheduled == 3
	})
	replaced, findings := r.run(pods, refresh.Options{Timeout: 10 * time.Second})
	if wantChecks(t, findings); len(replaced) != 2 {
		t.Errorf("replaced %v", replaced)
	}
}

func testLeavingNodeNeedsNoReplacement(t *testing.T, r *rig) {
	for _, node := range []string{"stays", "terminated", "marked", "deleted"} {
		r.addNode(node)
	}
	r.daemonSet("agent", "", r.inOwnPool)
	pods := r.awaitReady(4)
	r.patchNode("marked", `{"spec":{"taints":[{"key":"ToBeDeletedByClusterAutoscaler","effect":"NoSchedule"}]}}`)
	must(t, r.Client.CoreV1().Nodes().Delete(t.Context(), "deleted", metav1.DeleteOptions{}))

	// This instance is gone but its Node is not, until its pod has been evicted.
	r.change(func() { r.dead["terminated"] = true })
	var deleted sync.Once
	replaced, findings := r.run(pods, refresh.Options{Timeout: 20 * time.Second, Progress: func(string) {
		list, err := r.Client.CoreV1().Pods(r.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=terminated"})
		if err == nil && slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }) {
			deleted.Do(func() {
				if err := r.Client.CoreV1().Nodes().Delete(t.Context(), "terminated", metav1.DeleteOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
	}})
	wantChecks(t, findings, "refresh.obstacle warn its node marked seems to be leaving")
	if len(replaced) != 2 {
		t.Errorf("replaced %v", replaced)
	}
}
