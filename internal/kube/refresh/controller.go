package refresh

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// controller is the present state of what owns a workload's pods.
type controller struct {
	// gone is true if it has been deleted, or is being deleted.
	gone     bool
	selector string
	// desired is how many pods it wants.
	desired int
	// maxUnavailable and unavailable are set for a DaemonSet only.
	maxUnavailable, unavailable int
}

func (r *run) controller(ctx context.Context, w *workload) (controller, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var (
		object   metav1.Object
		selector *metav1.LabelSelector
		c        controller
		err      error
	)
	apps, name, get := r.client.AppsV1(), w.owner.Name, metav1.GetOptions{}
	switch w.owner.Kind {
	case "DaemonSet":
		var set *appsv1.DaemonSet
		if set, err = apps.DaemonSets(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, c.desired = set, set.Spec.Selector, int(set.Status.DesiredNumberScheduled)
			c.maxUnavailable, c.unavailable = maxUnavailable(set), int(set.Status.NumberUnavailable)
		}
	case "StatefulSet":
		var set *appsv1.StatefulSet
		if set, err = apps.StatefulSets(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, c.desired = set, set.Spec.Selector, int(ptr.Deref(set.Spec.Replicas, 1))
		}
	case "ReplicaSet":
		var set *appsv1.ReplicaSet
		if set, err = apps.ReplicaSets(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, c.desired = set, set.Spec.Selector, int(ptr.Deref(set.Spec.Replicas, 1))
		}
	default:
		var set *corev1.ReplicationController
		if set, err = r.client.CoreV1().ReplicationControllers(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, c.desired = set, &metav1.LabelSelector{MatchLabels: set.Spec.Selector}, int(ptr.Deref(set.Spec.Replicas, 1))
		}
	}
	if apierrors.IsNotFound(err) {
		return controller{gone: true}, nil
	}
	if err != nil {
		return controller{}, fmt.Errorf("reading the %s %s/%s: %w", w.owner.Kind, w.namespace, name, err)
	}
	c.gone = object.GetUID() != w.owner.UID || object.GetDeletionTimestamp() != nil
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return controller{}, fmt.Errorf("the selector of the %s %s/%s: %w", w.owner.Kind, w.namespace, name, err)
	}
	c.selector = parsed.String()
	return c, nil
}

// maxUnavailable is at least 1: an OnDelete DaemonSet need not have a value,
// and one that surges has 0, though an eviction can't surge.
func maxUnavailable(set *appsv1.DaemonSet) int {
	update := set.Spec.UpdateStrategy.RollingUpdate
	if update == nil || update.MaxUnavailable == nil {
		return 1
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, int(set.Status.DesiredNumberScheduled), true)
	if err != nil {
		return 1
	}
	return max(1, n)
}
