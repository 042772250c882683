// Package addon looks at kOps' add-ons in a running cluster: which credentials their
// pods have, and how cert-manager and the pod identity webhook stand.
package addon

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// nameLabel is on every object of a kOps add-on.
const nameLabel = "addon.kops.k8s.io/name"

// Client reads add-ons, and removes the webhook.
type Client struct{ Kube kubernetes.Interface }

// Workload is a Deployment or DaemonSet of kOps' in kube-system that calls AWS.
type Workload struct {
	Name, Account string
	// Role is the one in its template, or "".
	Role string
	// Wanted is how many pods it should have. Pods also has those that are terminating.
	Wanted int
	Pods   []Pod
}

// Pod is a pod of a Workload.
type Pod struct {
	Name, Role string
	// Trouble says why it is not Ready, or is "".
	Trouble string
}

// Workloads returns the add-ons that kOps can give a role, and any other that has one.
func (c Client) Workloads(ctx context.Context) ([]Workload, error) {
	apps, ours := c.Kube.AppsV1(), metav1.ListOptions{LabelSelector: nameLabel}
	deployments, err := apps.Deployments(metav1.NamespaceSystem).List(ctx, ours)
	if err != nil {
		return nil, fmt.Errorf("listing Deployments: %w", err)
	}
	sets, err := apps.DaemonSets(metav1.NamespaceSystem).List(ctx, ours)
	if err != nil {
		return nil, fmt.Errorf("listing DaemonSets: %w", err)
	}
	var all []Workload
	add := func(name string, template corev1.PodSpec, selector *metav1.LabelSelector, wanted int32) error {
		w := Workload{Name: name, Account: template.ServiceAccountName, Role: roleOf(template), Wanted: int(wanted)}
		if _, known := issuer.AddonAccess[w.Account]; !known && w.Role == "" {
			return nil
		}
		w.Pods, err = kube.Collect(ctx, c.Kube.CoreV1().Pods(metav1.NamespaceSystem).List, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}, podOf)
		all = append(all, w)
		return err
	}
	for _, d := range deployments.Items {
		if err := add(d.Name, d.Spec.Template.Spec, d.Spec.Selector, ptr.Deref(d.Spec.Replicas, 1)); err != nil {
			return nil, fmt.Errorf("listing pods: %w", err)
		}
	}
	for _, d := range sets.Items {
		if err := add(d.Name, d.Spec.Template.Spec, d.Spec.Selector, d.Status.DesiredNumberScheduled); err != nil {
			return nil, fmt.Errorf("listing pods: %w", err)
		}
	}
	return all, nil
}

func podOf(pod *corev1.Pod) (Pod, bool) {
	p := Pod{Name: pod.Name, Role: roleOf(pod.Spec)}
	if pod.DeletionTimestamp != nil {
		p.Trouble = "it is terminating"
	} else if !kube.IsReady(pod) {
		p.Trouble = kube.Trouble(pod)
	}
	return p, !kube.IsFinished(pod)
}

// roleOf goes by the two variables that every AWS SDK reads before it would ask the instance.
func roleOf(pod corev1.PodSpec) string {
	for _, c := range pod.Containers {
		values := map[string]string{}
		for _, variable := range c.Env {
			values[variable.Name] = variable.Value
		}
		if values["AWS_WEB_IDENTITY_TOKEN_FILE"] != "" && values["AWS_ROLE_ARN"] != "" {
			return values["AWS_ROLE_ARN"]
		}
	}
	return ""
}

// Others returns the NAMESPACE/NAME of the workloads that are not kOps' and may use the control plane's role: they have
// a pod there, and no role of their own. A DaemonSet that also runs elsewhere gets by without it.
func (c Client) Others(ctx context.Context) ([]string, error) {
	controlPlane := map[string]bool{}
	if _, err := kube.Collect(ctx, c.Kube.CoreV1().Nodes().List, metav1.ListOptions{}, func(node *corev1.Node) (struct{}, bool) {
		set := labels.Set(node.Labels)
		controlPlane[node.Name] = set.Has("node-role.kubernetes.io/control-plane") || set.Has("node-role.kubernetes.io/master")
		return struct{}{}, false
	}); err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	elsewhere := map[string]bool{}
	owners, err := kube.Collect(ctx, c.Kube.CoreV1().Pods("").List, metav1.ListOptions{}, func(pod *corev1.Pod) (string, bool) {
		there := controlPlane[pod.Spec.NodeName]
		if !there && kube.IsDaemon(pod) && pod.Spec.NodeName != "" {
			elsewhere[kube.Owner(pod)] = true
		}
		_, isProbe := pod.Labels["issuer-migrate-probe"]
		return kube.Owner(pod), there && !isProbe && !kube.IsMirror(pod) && !kube.IsKopsAddon(pod) && !kube.IsOwnJob(pod) && roleOf(pod.Spec) == ""
	})
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	slices.Sort(owners)
	return slices.DeleteFunc(slices.Compact(owners), func(owner string) bool { return elsewhere[owner] }), nil
}

// unavailable says how many pods a Deployment lacks, or returns "".
func unavailable(d appsv1.Deployment) string {
	if wanted := max(ptr.Deref(d.Spec.Replicas, 1), 1); d.Status.AvailableReplicas < wanted {
		return fmt.Sprintf("Deployment %s/%s has %d of its %d pods available", d.Namespace, d.Name, d.Status.AvailableReplicas, wanted)
	}
	return ""
}
