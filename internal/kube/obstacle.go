package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Inventory knows which ServiceAccounts exist and which namespaces are terminating.
type Inventory struct {
	accounts    map[string]bool
	terminating map[string]bool
}

// TakeInventory lists the cluster's ServiceAccounts and namespaces.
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
	return &Inventory{accounts: setOf(accounts), terminating: setOf(terminating)}, nil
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

// Obstacle is a reason why a pod would not come back if it were evicted.
type Obstacle struct {
	// Cause completes the sentence "pod NAMESPACE/NAME can't be replaced: ".
	Cause string
	// Remedy is one or more whole sentences.
	Remedy string
}

// Obstacle returns why a pod would not come back, or nil if it would.
func (inv *Inventory) Obstacle(pod *corev1.Pod) *Obstacle {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case IsMirror(pod):
		return &Obstacle{"it is a static pod", "Restart it on its node."}
	case inv.terminating[pod.Namespace]:
		return &Obstacle{"its namespace is terminating", "Let the namespace finish deleting: look for the finalizer that holds it up."}
	case !inv.HasAccount(pod.Namespace, Account(pod)):
		return &Obstacle{
			fmt.Sprintf("its ServiceAccount %q no longer exists", Account(pod)),
			"Recreate the account, then run `issuer-migrate refresh --yes` again.",
		}
	case owner == nil:
		return &Obstacle{"it is a bare pod, which no controller would recreate", "Delete it and create it again yourself."}
	case owner.Kind == "Job":
		return &Obstacle{
			fmt.Sprintf("it belongs to the running Job %q, which would lose its work", owner.Name),
			"Let the Job finish, or delete it and start it again.",
		}
	case !recreatesPods(owner.Kind):
		return &Obstacle{
			fmt.Sprintf("it belongs to the %s %q, which is not known to recreate its pods", owner.Kind, owner.Name),
			"Restart it the way its operator recommends.",
		}
	}
	return nil
}

func recreatesPods(kind string) bool {
	return kind == "ReplicaSet" || kind == "DaemonSet" || kind == "StatefulSet" || kind == "ReplicationController"
}
