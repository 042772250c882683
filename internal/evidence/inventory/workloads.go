package inventory

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
)

// workloadKind is a built-in kind that pods are made from.
type workloadKind struct {
	name, groupPath string
	new             func() metav1.Object
}

var (
	templateKinds = []workloadKind{
		{"ReplicaSet", "/apis/apps/v1/", func() metav1.Object { return &appsv1.ReplicaSet{} }},
		{"Deployment", "/apis/apps/v1/", func() metav1.Object { return &appsv1.Deployment{} }},
		{"StatefulSet", "/apis/apps/v1/", func() metav1.Object { return &appsv1.StatefulSet{} }},
		{"DaemonSet", "/apis/apps/v1/", func() metav1.Object { return &appsv1.DaemonSet{} }},
		{"Job", "/apis/batch/v1/", func() metav1.Object { return &batchv1.Job{} }},
		{"CronJob", "/apis/batch/v1/", func() metav1.Object { return &batchv1.CronJob{} }},
		{"ReplicationController", "/api/v1/", func() metav1.Object { return &corev1.ReplicationController{} }},
		{"PodTemplate", "/api/v1/", func() metav1.Object { return &corev1.PodTemplate{} }},
	}
	// revisions are the history of StatefulSets and DaemonSets.
	revisions = workloadKind{"ControllerRevision", "/apis/apps/v1/", func() metav1.Object { return &appsv1.ControllerRevision{} }}
)

func (k workloadKind) resource() string {
	return strings.ToLower(k.name) + "s"
}

func (k workloadKind) list() kube.List {
	return kube.List{Path: k.groupPath + k.resource()}
}

// templateOf returns nil for an object that has no pod template.
func templateOf(object metav1.Object) *corev1.PodTemplateSpec {
	switch o := object.(type) {
	case *appsv1.ReplicaSet:
		return &o.Spec.Template
	case *appsv1.Deployment:
		return &o.Spec.Template
	case *appsv1.StatefulSet:
		return &o.Spec.Template
	case *appsv1.DaemonSet:
		return &o.Spec.Template
	case *batchv1.Job:
		return &o.Spec.Template
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template
	case *corev1.ReplicationController:
		return o.Spec.Template
	case *corev1.PodTemplate:
		return &o.Template
	}
	return nil
}

// isHistory reports whether nothing runs from an object, and nothing will short of a rollback.
// A workload that is scaled to zero or suspended is no history.
func isHistory(object metav1.Object) bool {
	switch o := object.(type) {
	case *corev1.Pod:
		return kube.IsFinished(o) && !kube.IsMirror(o)
	case *appsv1.ReplicaSet:
		// Its controller has the current template.
		return metav1.GetControllerOfNoCopy(o) != nil && ptr.Deref(o.Spec.Replicas, 1) == 0
	case *batchv1.Job:
		return slices.ContainsFunc(o.Status.Conditions, func(c batchv1.JobCondition) bool {
			return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
		})
	case *appsv1.ControllerRevision:
		return true
	}
	return false
}

// partOf returns the workload that an object was made from, or nothing if it stands by itself.
func partOf(object metav1.Object) holders.Reference {
	var owner holders.Reference
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		owner = holders.Reference{Kind: ref.Kind, Name: ref.Name}
		if group, _, named := strings.Cut(ref.APIVersion, "/"); named && strings.Contains(group, ".") {
			owner.Kind = customKind(ref.Kind, group)
		}
	}
	switch o := object.(type) {
	case *corev1.Pod:
		if kind, name, _ := strings.Cut(kube.Workload(o), "/"); kind == "StaticPod" || kind == "Deployment" && owner.Kind == "ReplicaSet" {
			return holders.Reference{Kind: kind, Name: name}
		}
		if owner.Kind == "" {
			return holders.Reference{Kind: "BarePod", Name: o.Name}
		}
		return owner
	case *appsv1.ReplicaSet, *appsv1.ControllerRevision:
		return owner
	case *batchv1.Job:
		if owner.Kind == "CronJob" {
			return owner
		}
	}
	return holders.Reference{}
}

// customKind names the kind of a custom resource, which may well be Node or Secret, as kubectl takes it.
func customKind(kind, group string) string {
	return kind + "." + group
}
