package inventory

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// What the pod identity webhook reads, and the volume that it adds.
const (
	roleAnnotation     = "eks.amazonaws.com/role-arn"
	audienceAnnotation = "eks.amazonaws.com/audience"
	skipLabel          = "eks.amazonaws.com/skip-pod-identity-webhook"
	webhookVolume      = "aws-iam-token"
)

// Annotated is a ServiceAccount that asks the pod identity webhook for a role.
// Its Audience is the annotation's, and is empty where the webhook's default applies.
type Annotated struct {
	RoleUse
	// InUse is the audience that one of its pods has, or "".
	InUse string
	// Stale has the NAMESPACE/NAME of the workloads with a pod that lacks the role.
	Stale []string
}

// Accounts is what the pod identity webhook has to work on, and has worked on.
type Accounts struct {
	Annotated []Annotated
	// Served has the NAMESPACE/NAME of the workloads with a pod that has the webhook's volume, sorted.
	Served []string
}

// RoleOf returns the role that a pod is set up for, or the zero value.
func RoleOf(pod *corev1.Pod) RoleUse {
	use, _ := roleUse(pod)
	return use
}

// AnnotatedAccounts compares the annotated accounts with their pods.
func AnnotatedAccounts(ctx context.Context, client kubernetes.Interface) (all Accounts, err error) {
	all.Annotated, err = kube.Collect(ctx, client.CoreV1().ServiceAccounts("").List, metav1.ListOptions{}, func(a *corev1.ServiceAccount) (Annotated, bool) {
		role := a.Annotations[roleAnnotation]
		return Annotated{RoleUse: RoleUse{role, a.Namespace, a.Name, a.Annotations[audienceAnnotation]}}, role != ""
	})
	if err != nil {
		return all, fmt.Errorf("listing ServiceAccounts: %w", err)
	}
	byName := map[string]*Annotated{}
	for i, a := range all.Annotated {
		byName[a.Namespace+"/"+a.Account] = &all.Annotated[i]
	}
	all.Served, err = kube.Collect(ctx, client.CoreV1().Pods("").List, metav1.ListOptions{}, func(pod *corev1.Pod) (string, bool) {
		if _, skipped := pod.Labels[skipLabel]; skipped || kube.IsFinished(pod) || kube.IsKopsAddon(pod) || pod.DeletionTimestamp != nil {
			return "", false
		}
		use, owner := RoleOf(pod), kube.Owner(pod)
		a := byName[pod.Namespace+"/"+kube.Account(pod)]
		// kOps' webhook also serves the accounts in the spec, which have no annotation.
		served := (a != nil && use.Role != "" || use.Audience == issuer.KopsAudience) &&
			slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == webhookVolume })
		switch {
		case a == nil:
		case use.Role == a.Role:
			a.InUse = use.Audience
		case (use.Role == "" || served) && !slices.Contains(a.Stale, owner): // the webhook leaves a role of the pod's own alone
			a.Stale = append(a.Stale, owner)
		}
		return owner, served
	})
	if err != nil {
		return all, fmt.Errorf("listing pods: %w", err)
	}
	slices.Sort(all.Served)
	all.Served = slices.Compact(all.Served)
	return all, nil
}
