package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Inventory is what decides, besides a pod itself, whether the pod can be
// evicted and would come back. It answers for any number of pods without a request.
type Inventory struct {
	Nodes Nodes
	// Warnings names the optional lists that the user may not read.
	Warnings issuer.Checks

	accounts    map[string]bool
	terminating map[string]bool
	// budgets are by namespace, volumes by their claim's NAMESPACE/NAME, and upgrades by their controller.
	budgets  map[string][]*Budget
	volumes  map[string]volume
	upgrades map[types.UID]*Upgrade
}

// TakeInventory lists the cluster's ServiceAccounts, namespaces and nodes and,
// where it may, its disruption budgets, PersistentVolumes, DaemonSets and StatefulSets.
func TakeInventory(ctx context.Context, client kubernetes.Interface) (*Inventory, error) {
	accounts, err := Collect(ctx, client.CoreV1().ServiceAccounts("").List, metav1.ListOptions{}, func(a *corev1.ServiceAccount) (string, bool) {
		return a.Namespace + "/" + a.Name, true
	})
	if err != nil {
		return nil, fmt.Errorf("listing ServiceAccounts: %w", err)
	}
	terminating, err := Collect(ctx, client.CoreV1().Namespaces().List, metav1.ListOptions{}, func(n *corev1.Namespace) (string, bool) {
		return n.Name, n.DeletionTimestamp != nil
	})
	if err != nil {
		return nil, fmt.Errorf("listing namespaces: %w", err)
	}
	inv := &Inventory{
		accounts: setOf(accounts), terminating: setOf(terminating),
		budgets: map[string][]*Budget{}, volumes: map[string]volume{}, upgrades: map[types.UID]*Upgrade{},
	}
	if inv.Nodes, err = ListNodes(ctx, client); err != nil {
		return nil, err
	}
	for _, optional := range []struct {
		resource, without string
		list              func(context.Context, kubernetes.Interface) error
	}{
		{"poddisruptionbudgets", "no budget is named beforehand, and only DaemonSets are replaced faster than one pod at a time", inv.listBudgets},
		{"persistentvolumes", "a volume that ties its pod to a node or zone goes unseen", inv.listVolumes},
		{"daemonsets", "a forecast can't name an OnDelete DaemonSet whose template has changed", inv.listDaemonSets},
		{"statefulsets", "a forecast can't name an OnDelete StatefulSet whose template has changed", inv.listStatefulSets},
	} {
		if err := optional.list(ctx, client); apierrors.IsForbidden(err) {
			inv.Warnings = append(inv.Warnings, issuer.Found(check.RefreshDisruption, issuer.Warn, "the kubeconfig's user may not list %s, so %s", optional.resource, optional.without).
				WithRemedy("Grant it the verb list on %s.", optional.resource))
		} else if err != nil {
			return nil, fmt.Errorf("listing %s: %w", optional.resource, err)
		}
	}
	return inv, nil
}

func (inv *Inventory) listBudgets(ctx context.Context, client kubernetes.Interface) error {
	budgets, err := Collect(ctx, client.PolicyV1().PodDisruptionBudgets("").List, metav1.ListOptions{}, newBudget)
	for _, b := range budgets {
		inv.budgets[b.namespace] = append(inv.budgets[b.namespace], b)
	}
	return err
}

func (inv *Inventory) listVolumes(ctx context.Context, client kubernetes.Interface) error {
	volumes, err := Collect(ctx, client.CoreV1().PersistentVolumes().List, metav1.ListOptions{}, newVolume)
	for _, v := range volumes {
		inv.volumes[v.claim] = v
	}
	return err
}

func (inv *Inventory) listDaemonSets(ctx context.Context, client kubernetes.Interface) error {
	return inv.addUpgrades(Collect(ctx, client.AppsV1().DaemonSets("").List, metav1.ListOptions{}, func(set *appsv1.DaemonSet) (*Upgrade, bool) {
		upgrade := DaemonSetUpgrade(set)
		return upgrade, upgrade != nil
	}))
}

func (inv *Inventory) listStatefulSets(ctx context.Context, client kubernetes.Interface) error {
	return inv.addUpgrades(Collect(ctx, client.AppsV1().StatefulSets("").List, metav1.ListOptions{}, func(set *appsv1.StatefulSet) (*Upgrade, bool) {
		upgrade := StatefulSetUpgrade(set)
		return upgrade, upgrade != nil
	}))
}

func (inv *Inventory) addUpgrades(upgrades []*Upgrade, err error) error {
	for _, upgrade := range upgrades {
		inv.upgrades[upgrade.owner] = upgrade
	}
	return err
}

func setOf(keys []string) map[string]bool {
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	return set
}

// HasAccount reports whether a ServiceAccount exists.
func (inv *Inventory) HasAccount(namespace, name string) bool {
	return inv.accounts[namespace+"/"+name]
}
