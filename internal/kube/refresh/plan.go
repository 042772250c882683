package refresh

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// class orders workloads: no pod starts without the CNI, and few work without the system pods.
type class int

const (
	classCNI class = iota
	classSystem
	classOther
)

// parallel is how many workloads of the class are worked on at once.
func (c class) parallel() int {
	if c == classCNI {
		return 1
	}
	return parallelWorkloads
}

// target is a pod that was asked for, and what was seen of it before it was cut down.
type target struct {
	pod   *corev1.Pod
	class class
	// wasReady is true if it was Ready when the run began.
	wasReady bool
	obstacle *kube.Obstacle
	// budget is nil unless exactly one covers it.
	budget *kube.Budget
	// refusal is what its budgets said when the run began, if that was no. closed is true
	// if they would say so however many pods were Ready.
	refusal *kube.Obstacle
	closed  bool
	costs   []string
	// held is what to report if it is never evicted: why it wasn't at the last try.
	held issuer.Check
}

func (t *target) ref() issuer.PodRef {
	return issuer.PodRef{Namespace: t.pod.Namespace, Name: t.pod.Name, UID: string(t.pod.UID), CNI: t.class == classCNI}
}

// plan returns the workloads in order, and records the pods that are excluded or would not be recreated.
func (r *run) plan(ctx context.Context, refs []issuer.PodRef) (_ []*workload, err error) {
	if _, err := labels.Parse(r.options.Selector); err != nil {
		return nil, fmt.Errorf("%q is not a label selector such as app=web: %w", r.options.Selector, err)
	}
	for _, exclusion := range r.options.Exclude {
		if err := CheckExclusion(exclusion); err != nil {
			return nil, err
		}
	}
	if err := r.checkExclusions(ctx); err != nil || len(refs) == 0 {
		return nil, err
	}
	if r.inventory, err = kube.TakeInventory(ctx, r.client); err != nil {
		return nil, err
	}
	r.findings = append(r.findings, r.inventory.Warnings...)
	targets, err := r.targets(ctx, refs)
	if err != nil {
		return nil, err
	}
	byOwner := map[types.UID]*workload{}
	for _, t := range targets {
		switch owner := metav1.GetControllerOfNoCopy(t.pod); {
		case r.isExcluded(t.pod):
			r.record(finding(check.RefreshExclude, issuer.Warn, t.pod, "is excluded, and keeps its token", "Restart it yourself, or let it clear: the drop waits for it."))
		case t.obstacle != nil:
			r.record(obstructed(t.pod, t.obstacle))
		default:
			if byOwner[owner.UID] == nil {
				byOwner[owner.UID] = newWorkload(t, *owner)
			}
			byOwner[owner.UID].add(t)
		}
	}
	return slices.SortedFunc(maps.Values(byOwner), func(a, b *workload) int {
		return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name), cmp.Compare(a.owner.Name, b.owner.Name))
	}), nil
}

// targets returns those of refs that still run, in the namespaces and with the labels asked for.
func (r *run) targets(ctx context.Context, refs []issuer.PodRef) ([]*target, error) {
	isCNI := make(map[types.UID]bool, len(refs))
	for _, ref := range refs {
		isCNI[types.UID(ref.UID)] = isCNI[types.UID(ref.UID)] || ref.CNI
	}
	namespaces := slices.Compact(slices.Sorted(slices.Values(r.options.Namespaces)))
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	var targets []*target
	options := metav1.ListOptions{LabelSelector: r.options.Selector, FieldSelector: kube.Unfinished}
	for _, namespace := range namespaces {
		found, err := kube.Collect(ctx, r.client.CoreV1().Pods(namespace).List, options, func(pod *corev1.Pod) (*target, bool) {
			cni, wanted := isCNI[pod.UID]
			if !wanted || pod.DeletionTimestamp != nil {
				return nil, false
			}
			return r.newTarget(pod, cni), true
		})
		if err != nil {
			return nil, fmt.Errorf("listing pods: %w", err)
		}
		targets = append(targets, found...)
	}
	return targets, nil
}

func (r *run) newTarget(pod *corev1.Pod, cni bool) *target {
	t := &target{pod: trim(pod), class: classOther, wasReady: kube.IsReady(pod), obstacle: r.inventory.RecreationObstacle(pod)}
	if _, known := kube.CNI(pod); cni || known {
		t.class = classCNI
	} else if kube.IsSystem(pod, nil) {
		t.class = classSystem
	}
	if budgets := r.inventory.Budgets(pod); len(budgets) == 1 {
		t.budget = budgets[0]
	}
	t.refusal = r.inventory.BudgetObstacle(pod)
	t.closed = t.refusal != nil && (t.budget == nil || t.budget.MaxUnavailable <= 0)
	t.costs = r.inventory.Costs(pod)
	return t
}

// trim keeps what is needed to name a pod, to evict it, and to tell which nodes would take its replacement.
func trim(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, CreationTimestamp: pod.CreationTimestamp,
			Labels: pod.Labels, OwnerReferences: pod.OwnerReferences,
		},
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
		},
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			trimmed.Spec.Volumes = append(trimmed.Spec.Volumes, volume)
		}
	}
	return trimmed
}
