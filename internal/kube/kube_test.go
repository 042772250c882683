package kube

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pages serves three pages of one pod each, failing as told at each request in turn.
func pages(failures ...error) func(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return func(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
		if options.Limit == 0 {
			return nil, errors.New("an unpaged list")
		}
		if len(failures) > 0 {
			err := failures[0]
			if failures = failures[1:]; err != nil {
				return nil, err
			}
		}
		n := len(options.Continue)
		list := &corev1.PodList{Items: []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(n)}}}}
		if n < 2 {
			list.Continue = options.Continue + "+"
		}
		return list, nil
	}
}

func TestCollect(t *testing.T) {
	expired, busy := apierrors.NewResourceExpired("too old"), apierrors.NewTooManyRequests("busy", 0)
	for name, c := range map[string]struct {
		failures []error
		ok       bool
	}{
		"plain":               {nil, true},
		"expires half way":    {[]error{nil, nil, expired}, true},
		"sheds load":          {[]error{nil, busy, busy}, true},
		"expires every time":  {slices.Repeat([]error{nil, expired}, maxRestarts+1), false},
		"is refused half way": {[]error{nil, apierrors.NewUnauthorized("expired")}, false},
	} {
		got, err := Collect(t.Context(), pages(c.failures...), metav1.ListOptions{}, func(pod *corev1.Pod) (string, bool) { return pod.Name, pod.Name != "1" })
		if (err == nil) != c.ok || (c.ok && !slices.Equal(got, []string{"0", "2"})) || (!c.ok && got != nil) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestPagesGrowWithTheList(t *testing.T) {
	for _, c := range []struct{ asked, left, want int64 }{
		{0, 3_000, pageSize},
		{0, 60_000, 1000},
		{0, 1_000_000, maxPageSize},
		{200, 1_000_000, 200},
	} {
		var last int64
		_, err := Collect(t.Context(), func(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
			list, err := pages()(ctx, options)
			last, list.RemainingItemCount = options.Limit, &c.left
			return list, err
		}, metav1.ListOptions{Limit: c.asked}, All[corev1.Pod])
		if err != nil || last != c.want {
			t.Errorf("%+v: the last page had %d (%v)", c, last, err)
		}
	}
}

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
