package addon

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
)

const (
	webhookAddon = "eks-pod-identity-webhook.addons.k8s.io"
	// webhookName is that of each of its objects, and hookName the one in the API server's errors.
	webhookName = "pod-identity-webhook"
	hookName    = "pod-identity-webhook.amazonaws.com"
	// appliedAnnotation on kube-system has the hash that kOps applied last. While it stands, kOps doesn't apply the add-on again.
	appliedAnnotation = "addons.k8s.io/" + webhookAddon
	certificates      = "/apis/cert-manager.io/v1/namespaces/kube-system/certificates"
)

// webhookObjects are the collections that have an object of the add-on. The first is the one that stops pods.
var webhookObjects = []string{
	"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
	"/apis/apps/v1/namespaces/kube-system/deployments",
	"/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets",
	"/api/v1/namespaces/kube-system/services",
	"/api/v1/namespaces/kube-system/configmaps",
	certificates,
	"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
	"/apis/rbac.authorization.k8s.io/v1/clusterroles",
	"/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings",
	"/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles",
	"/api/v1/namespaces/kube-system/serviceaccounts",
}

// CertManager is how cert-manager stands.
type CertManager struct {
	// Own is true if one is installed that is not kOps'.
	Own bool
	// Trouble says why it is not ready, or is "".
	Trouble string
}

// CertManager looks at its three Deployments, and asks whether it would take a Certificate.
func (c Client) CertManager(ctx context.Context) (CertManager, error) {
	const part = "app.kubernetes.io/name"
	list, err := c.Kube.AppsV1().Deployments("").List(ctx, metav1.ListOptions{LabelSelector: part + " in (cert-manager,cainjector,webhook)"})
	if err != nil {
		return CertManager{}, fmt.Errorf("listing Deployments: %w", err)
	}
	refusal := c.Kube.Discovery().RESTClient().Post().AbsPath(certificates).Param("dryRun", metav1.DryRunAll).SetHeader("Content-Type", "application/json").Body([]byte(
		`{"apiVersion":"cert-manager.io/v1","kind":"Certificate","metadata":{"generateName":"issuer-migrate-"},` +
			`"spec":{"secretName":"issuer-migrate","dnsNames":["issuer-migrate.kube-system.svc"],"issuerRef":{"name":"issuer-migrate"}}}`)).Do(ctx).Error()
	if refusal != nil && !apierrors.IsNotFound(refusal) && !strings.Contains(refusal.Error(), "webhook") {
		return CertManager{}, fmt.Errorf("trying a Certificate: %w", refusal)
	}
	i := slices.IndexFunc(list.Items, func(d appsv1.Deployment) bool { return d.Labels[part] == "cert-manager" })
	if i < 0 {
		return CertManager{Own: !apierrors.IsNotFound(refusal), Trouble: "no Deployment is labelled " + part + "=cert-manager"}, nil
	}
	controller := list.Items[i]
	state := CertManager{Own: controller.Labels[nameLabel] == ""}
	if refusal != nil {
		state.Trouble = "it doesn't take a Certificate: " + refusal.Error()
	}
	for _, name := range []string{"webhook", "cainjector", "cert-manager"} {
		i := slices.IndexFunc(list.Items, func(d appsv1.Deployment) bool { return d.Labels[part] == name && d.Namespace == controller.Namespace })
		if i < 0 {
			state.Trouble = "no Deployment in " + controller.Namespace + " is labelled " + part + "=" + name
		} else if why := unavailable(list.Items[i]); why != "" {
			state.Trouble = why
		}
	}
	return state, nil
}

// Webhook is how the pod identity webhook stands.
type Webhook struct {
	// Active is true if the API servers call kOps' webhook, and Applied if kOps takes it to be installed.
	Active, Applied bool
	// Left is true if any object of the add-on exists.
	Left bool
	// Other names the configuration of a pod identity webhook that is not kOps'.
	Other string
	// Trouble says which pods it lacks, or is "".
	Trouble string
}

// Webhook looks at the add-on's objects.
func (c Client) Webhook(ctx context.Context) (w Webhook, err error) {
	configurations, err := kube.Collect(ctx, c.Kube.AdmissionregistrationV1().MutatingWebhookConfigurations().List, metav1.ListOptions{}, kube.All[admissionv1.MutatingWebhookConfiguration])
	if err != nil {
		return w, fmt.Errorf("listing MutatingWebhookConfigurations: %w", err)
	}
	for _, configuration := range configurations {
		if configuration.Labels[nameLabel] == webhookAddon {
			w.Active = true
		} else if configuration.Name == webhookName || slices.ContainsFunc(configuration.Webhooks, func(h admissionv1.MutatingWebhook) bool { return h.Name == hookName }) {
			w.Other = configuration.Name
		}
	}
	system, err := c.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return w, fmt.Errorf("getting the namespace kube-system: %w", err)
	}
	_, w.Applied = system.Annotations[appliedAnnotation]
	switch d, err := c.Kube.AppsV1().Deployments(metav1.NamespaceSystem).Get(ctx, webhookName, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		w.Trouble = "it has no Deployment"
	case err != nil:
		return w, fmt.Errorf("getting the webhook's Deployment: %w", err)
	default:
		w.Trouble = unavailable(*d)
	}
	for _, collection := range webhookObjects {
		if w.Left, err = c.has(ctx, collection); err != nil || w.Left {
			break
		}
	}
	return w, err
}

// has reports whether a collection has the webhook's object, and it is kOps'.
func (c Client) has(ctx context.Context, collection string) (bool, error) {
	var object metav1.PartialObjectMetadata
	data, err := c.Kube.Discovery().RESTClient().Get().AbsPath(collection, webhookName).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err == nil {
		err = json.Unmarshal(data, &object)
	}
	if err != nil {
		return false, fmt.Errorf("getting %s/%s: %w", collection, webhookName, err)
	}
	return object.Labels[nameLabel] == webhookAddon, nil
}

func (c Client) remove(ctx context.Context, collection string) error {
	if found, err := c.has(ctx, collection); err != nil || !found {
		return err
	}
	if err := c.Kube.Discovery().RESTClient().Delete().AbsPath(collection, webhookName).Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting %s/%s: %w", collection, webhookName, err)
	}
	return nil
}

// DisableWebhook stops the API servers from calling kOps' webhook.
func (c Client) DisableWebhook(ctx context.Context) error { return c.remove(ctx, webhookObjects[0]) }

// RemoveWebhook deletes the add-on's objects, and has kOps forget that it has applied them. kOps does neither.
func (c Client) RemoveWebhook(ctx context.Context) error {
	for _, collection := range webhookObjects {
		if err := c.remove(ctx, collection); err != nil {
			return err
		}
	}
	patch := `{"metadata":{"annotations":{"` + appliedAnnotation + `":null}}}`
	if _, err := c.Kube.CoreV1().Namespaces().Patch(ctx, metav1.NamespaceSystem, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("patching the namespace kube-system: %w", err)
	}
	return nil
}

// Admit returns a pod of an account as an API server would store it. Nothing is stored.
func Admit(ctx context.Context, client kubernetes.Interface, namespace, account string) (*corev1.Pod, error) {
	// It meets the strictest of the Pod Security Standards, and has no label that the webhook skips.
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "issuer-migrate-"}, Spec: corev1.PodSpec{
		ServiceAccountName: account,
		Containers: []corev1.Container{{Name: "probe", Image: "registry.k8s.io/pause:3.10", SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}}},
	}}
	return client.CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// StopsPods reports whether an error of Admit is the webhook's doing.
func StopsPods(err error) bool { return err != nil && strings.Contains(err.Error(), `"`+hookName+`"`) }
