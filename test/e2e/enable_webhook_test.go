//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab"
)

// A webhook whose image can't be pulled is taken out again. With the image, the same command installs it.
func TestBrokenWebhook(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, IRSA: true, Addons: true}, func(s *scenario) {
		spec := s.clusterSpec()
		s.wantText(s.migrate(0, "enable", "webhook").Stdout, "cert-manager")
		if s.clusterSpec() != spec {
			s.Fatal("the dry run changed the spec")
		}

		s.check(s.lab.OfferWebhookImage(s.Context(), false))
		run := s.start("issuer-migrate", "enable", "webhook", "--grace", "45s", "--yes")
		refused := run.reaches(func(*process) bool {
			time.Sleep(time.Second)
			_, err := s.admitPod("default")
			return err != nil && strings.Contains(err.Error(), "pod-identity-webhook")
		})
		r := run.wait()
		if !refused || r.Code != 3 {
			s.Fatalf("the run exited with %d, want 3; the broken webhook refused a pod: %t", r.Code, refused)
		}
		s.wantText(r.Output(), "webhook.admits")
		s.wantNoWebhook()

		s.step("the image can be pulled")
		s.check(s.lab.OfferWebhookImage(s.Context(), true))
		s.annotateWeb()
		s.migrate(0, "enable", "webhook", "--yes")
		s.wantWebGivenRole()

		s.kubectl("delete", "serviceaccount", "--namespace", lab.Namespace, "web")
		s.migrate(0, "enable", "webhook", "--undo", "--yes")
		s.wantNoWebhook()
		s.wantNoRejections(500)
	})
}

// The cluster's own cert-manager gives the webhook its certificate, and kOps doesn't install over it.
func TestOwnCertManager(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, IRSA: true, Addons: true}, func(s *scenario) {
		s.annotateWeb()
		// kOps leaves an add-on running that is turned off. Without its label, it is anybody's.
		const addonLabel = "addon.kops.k8s.io/name"
		s.editCluster("certManager: {enabled: true}")
		s.check(s.lab.ApplyChannel(s.Context()))
		s.editCluster("certManager: {enabled: false}")
		s.check(s.lab.ApplyChannel(s.Context()))
		s.kubectl("wait", "deployments", "--namespace", "kube-system", "--selector", addonLabel+"=certmanager.io", "--for=condition=Available", "--timeout=3m")
		s.kubectl("label", "deployments", "--namespace", "kube-system", "--selector", addonLabel+"=certmanager.io", addonLabel+"-")

		s.migrate(0, "enable", "webhook", "--yes")
		s.wantWebGivenRole()
		s.wantText(s.clusterSpec(), "certManager: enabled: true managed: false")
		s.check(s.lab.ApplyChannel(s.Context()))
		if taken := s.kubectl("get", "deployments", "--namespace", "kube-system", "--selector", addonLabel+"=certmanager.io", "-o", "name"); taken != "" {
			s.Errorf("kOps has taken over %s", taken)
		}
		s.wantNoRejections(100)
	})
}

// annotateWeb makes the account shop/web, and a role for it.
func (s *scenario) annotateWeb() {
	s.Helper()
	s.kubectl("create", "serviceaccount", "--namespace", lab.Namespace, "web")
	s.createPrintedRole("shop.web", s.migrate(0, "verify", "--service-account", "shop/web").Stdout)
	s.kubectl("annotate", "serviceaccount", "--namespace", lab.Namespace, "web", "eks.amazonaws.com/role-arn="+arnOfRole("shop.web"))
}

func (s *scenario) wantWebGivenRole() {
	s.Helper()
	pod, err := s.admitPod("web")
	s.check(err)
	if !namesRole(*pod) {
		s.Error("the webhook gave no role to a pod of an annotated account")
	}
}

// admitPod returns what the API would make of a pod of the account.
func (s *scenario) admitPod(account string) (*corev1.Pod, error) {
	return s.lab.Client.CoreV1().Pods(lab.Namespace).Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "trial"},
		Spec:       corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "app", Image: lab.BusyboxImage}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// wantNoWebhook fails unless pods can be created, and the webhook stays out after anybody's next update.
func (s *scenario) wantNoWebhook() {
	s.Helper()
	_, err := s.admitPod("default")
	s.check(err)
	s.kops("update", "cluster", "--yes", "--create-kube-config=false")
	s.check(s.lab.ApplyChannel(s.Context()))
	if left := s.kubectl("get", "mutatingwebhookconfigurations,deployments", "--all-namespaces", "-o", "name"); strings.Contains(left, "pod-identity-webhook") {
		s.Fatalf("the webhook is still there:\n%s", left)
	}
	s.kubectl("run", "--namespace", lab.Namespace, "trial", "--image", lab.BusyboxImage, "--restart=Never", "--rm", "--attach", "--pod-running-timeout=3m", "--", "true")
}
