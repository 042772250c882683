package cluster_test

import (
	"fmt"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/internal/testcluster"
)

func TestAddons(t *testing.T) {
	c, ctx, create := testcluster.Start(t), t.Context(), metav1.CreateOptions{}
	addons := addon.Client{Kube: c.Client}
	deploy := func(namespace, name, account string, labels map[string]string) {
		c.AddAccount(t, namespace, account)
		pod := testcluster.Pod(namespace, "", "")
		pod.Spec.ServiceAccountName, pod.Labels = account, map[string]string{"app": name}
		_, err := c.Client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec}},
		}, create)
		noError(t, err)
	}
	addPod := func(namespace, name, node, account, role string, labels map[string]string) {
		pod := testcluster.Pod(namespace, name, node)
		if pod.Spec.ServiceAccountName, pod.Labels = account, labels; role != "" {
			pod.Spec.Volumes[0].Name, pod.Spec.Containers[0].VolumeMounts[0] = "aws-iam-token", corev1.VolumeMount{Name: "aws-iam-token", MountPath: "/aws"}
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "AWS_ROLE_ARN", Value: role}, {Name: "AWS_WEB_IDENTITY_TOKEN_FILE", Value: "/aws/token"}}
		}
		c.AddPod(t, pod)
	}
	is := func(t *testing.T, want string, got any, err error) {
		t.Helper()
		if fmt.Sprint(got) != want || err != nil {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
	live := connectTo(t, c.Config)
	server := serversOf(t, live, 1)[0]
	c.AddNode(t, "worker")

	t.Run("who has which credentials", func(t *testing.T) {
		deploy("kube-system", "dns-controller", "dns-controller", map[string]string{"addon.kops.k8s.io/name": "dns"})
		deploy("kube-system", "coredns", "coredns", map[string]string{"addon.kops.k8s.io/name": "coredns"})
		deploy("kube-system", "theirs", "cluster-autoscaler", nil)
		ours := map[string]string{"app": "dns-controller", "kops.k8s.io/managed-by": "kops"}
		addPod("kube-system", "new", server.Node, "dns-controller", "arn:dns", ours)
		addPod("kube-system", "old", server.Node, "dns-controller", "", ours)
		addPod("kube-system", "theirs", server.Node, "cluster-autoscaler", "", nil)
		addPod("shop", "served", server.Node, "web", "arn:web", nil)
		addPod("shop", "early", "worker", "web", "", nil)
		_, err := c.Client.CoreV1().ServiceAccounts("shop").Patch(ctx, "web", types.MergePatchType, []byte(`{"metadata":{"annotations":{"eks.amazonaws.com/role-arn":"arn:web"}}}`), metav1.PatchOptions{})
		noError(t, err)

		workloads, err := addons.Workloads(ctx)
		is(t, "[{dns-controller dns-controller  1 [{new arn:dns } {old  }]}]", workloads, err)
		others, err := addons.Others(ctx)
		is(t, "[kube-system/theirs]", others, err)
		accounts, err := inventory.AnnotatedAccounts(ctx, c.Client)
		is(t, "{[{{arn:web shop web }  [shop/early]}] [shop/served]}", accounts, err)
	})

	t.Run("cert-manager", func(t *testing.T) {
		if state, err := addons.CertManager(ctx); state.Own || state.Trouble == "" || err != nil {
			t.Errorf("with none: %+v, %v", state, err)
		}
		deploy("certs", "cert-manager", "default", map[string]string{"app.kubernetes.io/name": "cert-manager"})
		if state, err := addons.CertManager(ctx); !state.Own || state.Trouble == "" || err != nil {
			t.Errorf("with a part of the user's: %+v, %v", state, err)
		}
	})

	t.Run("a webhook that can't start is taken out", func(t *testing.T) {
		labels := map[string]string{"addon.kops.k8s.io/name": "eks-pod-identity-webhook.addons.k8s.io"}
		deploy("kube-system", "pod-identity-webhook", "pod-identity-webhook", labels)
		_, err := c.Client.CoreV1().Namespaces().Patch(ctx, "kube-system", types.MergePatchType, []byte(`{"metadata":{"annotations":{"addons.k8s.io/eks-pod-identity-webhook.addons.k8s.io":"{}"}}}`), metav1.PatchOptions{})
		noError(t, err)
		_, err = c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(ctx, &admissionv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: "pod-identity-webhook", Labels: labels},
			Webhooks: []admissionv1.MutatingWebhook{{
				Name: "pod-identity-webhook.amazonaws.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
				// The Service doesn't exist, so nothing is dialled.
				ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "kube-system", Name: "pod-identity-webhook"}},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
				}},
			}},
		}, create)
		noError(t, err)
		await := func(stopped bool) {
			t.Helper()
			for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
				_, err := live.Admit(ctx, server, "kube-system", "default")
				if stopped && addon.StopsPods(err) || !stopped && err == nil {
					return
				} else if time.Since(start) > time.Minute {
					t.Fatalf("want pods stopped: %t, got %v", stopped, err)
				}
			}
		}
		await(true)
		state, err := addons.Webhook(ctx)
		is(t, "{true true true  Deployment kube-system/pod-identity-webhook has 0 of its 1 pods available}", state, err)

		noError(t, addons.DisableWebhook(ctx))
		await(false)
		noError(t, addons.RemoveWebhook(ctx))
		state, err = addons.Webhook(ctx)
		is(t, "{false false false  it has no Deployment}", state, err)
		if _, err := c.Client.CoreV1().ServiceAccounts("kube-system").Get(ctx, "pod-identity-webhook", metav1.GetOptions{}); err != nil {
			t.Errorf("an object of the same name that is not kOps': %v", err)
		}
	})
}
