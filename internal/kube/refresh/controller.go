package refresh

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/kube"
)

// controller is the present state of what owns a workload's pods.
type controller struct {
	// gone is true if it has been deleted, or is being deleted.
	gone     bool
	selector string
	// desired is how many pods it should have.
	desired int
	// maxUnavailable is its own limit on unavailable pods, or 0 if it has none.
	maxUnavailable int
	// minReady is how long a pod must have been Ready to count as available.
	minReady time.Duration
	upgrade  *kube.Upgrade
}

func (r *run) controller(ctx context.Context, w *workload) (controller, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var (
		object   metav1.Object
		selector *metav1.LabelSelector
		minReady int32
		c        controller
		err      error
	)
	apps, name, get := r.client.AppsV1(), w.owner.Name, metav1.GetOptions{}
	switch w.owner.Kind {
	case "DaemonSet":
		var set *appsv1.DaemonSet
		if set, err = apps.DaemonSets(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, minReady = set, set.Spec.Selector, set.Spec.MinReadySeconds
			// A pod on a node that has since been tainted is left running, and makes up for no other.
			c.desired = int(set.Status.DesiredNumberScheduled + set.Status.NumberMisscheduled)
			c.maxUnavailable, c.upgrade = maxUnavailable(set), kube.DaemonSetUpgrade(set)
		}
	case "StatefulSet":
		var set *appsv1.StatefulSet
		if set, err = apps.StatefulSets(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, minReady = set, set.Spec.Selector, set.Spec.MinReadySeconds
			c.desired = int(ptr.Deref(set.Spec.Replicas, 1))
			c.upgrade = kube.StatefulSetUpgrade(set)
			// In order, a pod is only recreated once all before it are Ready: two would be down for longer, and back no sooner.
			if set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
				c.maxUnavailable = 1
			}
		}
	case "ReplicaSet":
		var set *appsv1.ReplicaSet
		if set, err = apps.ReplicaSets(w.namespace).Get(ctx, name, get); err == nil {
			// The pods of a Deployment's other ReplicaSets serve too.
			delete(set.Spec.Selector.MatchLabels, appsv1.DefaultDeploymentUniqueLabelKey)
			object, selector, minReady = set, set.Spec.Selector, set.Spec.MinReadySeconds
			c.desired = int(ptr.Deref(set.Spec.Replicas, 1))
		}
	default:
		var set *corev1.ReplicationController
		if set, err = r.client.CoreV1().ReplicationControllers(w.namespace).Get(ctx, name, get); err == nil {
			object, selector, minReady = set, &metav1.LabelSelector{MatchLabels: set.Spec.Selector}, set.Spec.MinReadySeconds
			c.desired = int(ptr.Deref(set.Spec.Replicas, 1))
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
	c.selector, c.minReady = parsed.String(), time.Duration(minReady)*time.Second
	return c, nil
}

// maxUnavailable is 0 for a DaemonSet that has no value, as with OnDelete. One
// that surges has the value 0 and gets 1, since an eviction can't surge.
func maxUnavailable(set *appsv1.DaemonSet) int {
	update := set.Spec.UpdateStrategy.RollingUpdate
	if update == nil || update.MaxUnavailable == nil {
		return 0
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, int(set.Status.DesiredNumberScheduled), true)
	if err != nil {
		return 1
	}
	return max(1, n)
}
