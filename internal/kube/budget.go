package kube

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// Budget is a PodDisruptionBudget as it was when it was listed.
type Budget struct {
	Name string
	// MaxUnavailable is how many of its pods may be unavailable at once.
	MaxUnavailable int

	namespace                 string
	selector                  labels.Selector
	healthy, needed           int32
	allowsReady, allowsOthers bool
}

func newBudget(pdb *policyv1.PodDisruptionBudget) (*Budget, bool) {
	// The API server, too, passes over a budget whose selector is invalid.
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	status := pdb.Status
	return &Budget{
		Name: pdb.Name, MaxUnavailable: int(status.ExpectedPods - status.DesiredHealthy),
		namespace: pdb.Namespace, selector: selector, healthy: status.CurrentHealthy, needed: status.DesiredHealthy,
		allowsReady: status.DisruptionsAllowed > 0,
		allowsOthers: ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
			(status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy),
	}, err == nil
}

// Budgets returns the budgets that cover a pod.
func (inv *Inventory) Budgets(pod *corev1.Pod) (budgets []*Budget) {
	for _, b := range inv.budgets[pod.Namespace] {
		if b.selector.Matches(labels.Set(pod.Labels)) {
			budgets = append(budgets, b)
		}
	}
	return budgets
}

// BudgetRemedy says how to get a pod past a budget that refuses its eviction.
func BudgetRemedy(ready bool) string {
	if ready {
		return "Add a replica or loosen the PodDisruptionBudget, or delete the pod yourself at a good time."
	}
	return "The pod is not Ready: delete it yourself, or give the PodDisruptionBudget `unhealthyPodEvictionPolicy: AlwaysAllow`."
}

// BudgetObstacle returns why a budget would refuse the pod's eviction now, or nil. It follows
// the rules of the API server's eviction handler.
func (inv *Inventory) BudgetObstacle(pod *corev1.Pod) *Obstacle {
	budgets, ready := inv.Budgets(pod), IsReady(pod)
	switch {
	case len(budgets) == 0 || pod.Status.Phase == corev1.PodPending:
		return nil
	case len(budgets) > 1:
		return &Obstacle{
			fmt.Sprintf("it is covered by the PodDisruptionBudgets %s and %s, and Kubernetes evicts no pod that has two", budgets[0].Name, budgets[1].Name),
			"Narrow their selectors, or delete the pod yourself at a good time.",
		}
	}
	b := budgets[0]
	if b.allowsReady || (!ready && b.allowsOthers) {
		return nil
	}
	return &Obstacle{
		fmt.Sprintf("it is covered by the PodDisruptionBudget %s, which allows no eviction: it needs %d healthy pods and has %d", b.Name, b.needed, b.healthy),
		BudgetRemedy(ready),
	}
}
