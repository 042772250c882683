package cluster

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func TestProbesAndAdmission(t *testing.T) {
	t.Parallel()
	s := newProbeSite(t)
	s.StartControllers(t, "resourcequota")
	t.Run("they fit LimitRanges", s.testProbesFitLimitRanges)
	t.Run("they take turns in a small quota", s.testProbesShareAQuota)
	t.Run("a dry run shows a quota that is used up", s.testDryRunShowsAQuota)
	t.Run("a dry run shows Pod Security", s.testDryRunShowsPodSecurity)
	t.Run("a dry run shows a webhook", s.testDryRunShowsAWebhook)
	t.Run("the image follows spec.assets", s.testProbeImage)
}

// dryRun returns the preflight's findings on probes in the namespace.
func (s site) dryRun(t *testing.T, needs Needs) issuer.Checks {
	t.Helper()
	needs.Probes, needs.TryProbes = true, true
	checks := s.verify.Permissions(t.Context(), needs)
	if left := s.probePods(t); len(left) > 0 {
		t.Errorf("a dry run made %d pods", len(left))
	}
	return checks[1:]
}

// wantAdmission compares the findings in order, each with "RESULT: PART OF THE MESSAGE".
func wantAdmission(t *testing.T, checks issuer.Checks, want ...string) {
	t.Helper()
	if len(checks) != len(want) {
		t.Fatalf("got %+v, want %q", checks, want)
	}
	for i := range checks {
		wantFindings(t, checks[i:i+1], "probes.admitted", map[string]string{"": want[i]})
	}
}

// awaitAdmission waits for a change to reach the API server's admission plugins, which read from caches.
func awaitAdmission(t *testing.T, reached func() bool) {
	t.Helper()
	made(t)(nil, wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return reached(), nil }))
}

// refuses reports whether admission refuses a plain pod in the namespace, with the text.
func (s site) refuses(t *testing.T, namespace, text string) bool {
	_, err := s.Client.CoreV1().Pods(namespace).Create(t.Context(), testcluster.Pod(namespace, "plain", "any"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err != nil && strings.Contains(err.Error(), text)
}

func (s site) testProbesFitLimitRanges(t *testing.T) {
	for name, test := range map[string]struct {
		ranges []string
		// cpu is the request that the probe ends up with.
		cpu string
	}{
		"defaults":   {[]string{`[{type: Container, default: {cpu: 2, memory: 2Gi}, defaultRequest: {cpu: 1, memory: 1Gi}}]`}, "0"},
		"minimum":    {[]string{`[{type: Container, min: {cpu: 10m, memory: 16Mi}, defaultRequest: {cpu: 1, memory: 1Gi}}]`}, "10m"},
		"large":      {[]string{`[{type: Container, min: {cpu: 500m, memory: 128Mi}}]`}, "500m"},
		"small":      {[]string{`[{type: Container, max: {cpu: 100m, memory: 32Mi}}]`}, "0"},
		"ratio":      {[]string{`[{type: Container, maxLimitRequestRatio: {cpu: 10, memory: 1100m}}]`}, "26m"},
		"guaranteed": {[]string{`[{type: Container, maxLimitRequestRatio: {cpu: 1, memory: 1}}]`}, "250m"},
		"pod":        {[]string{`[{type: Pod, min: {cpu: 20m, memory: 6Mi}, max: {cpu: 2, memory: 1Gi, ephemeral-storage: 1Gi}}]`}, "20m"},
		"several": {[]string{
			`[{type: Container, min: {cpu: 50m}}, {type: PersistentVolumeClaim, min: {storage: 1Gi}}]`,
			`[{type: Container, max: {cpu: 200m}, maxLimitRequestRatio: {cpu: 2}}]`,
		}, "101m"},
	} {
		t.Run(name, func(t *testing.T) {
			s.AddAccount(t, name, "default")
			for i, limits := range test.ranges {
				limitRange := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("range-", i)}}
				made(t)(nil, yaml.UnmarshalStrict([]byte(limits), &limitRange.Spec.Limits))
				made(t)(s.Client.CoreV1().LimitRanges(name).Create(t.Context(), limitRange, metav1.CreateOptions{}))
			}
			wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: name}), "pass: admitted in "+name)
			var cpu string
			stop := s.playKubelets(t, func(pod *corev1.Pod) {
				cpu = pod.Spec.Containers[0].Resources.Requests.Cpu().String()
				succeed(pod)
			})
			checks := s.verify.Sandboxes(t.Context(), Probes{Namespace: name})
			stop()
			if !checks.Open() || cpu != test.cpu {
				t.Errorf("the probe requests %s of CPU, want %s: %+v", cpu, test.cpu, checks)
			}
		})
	}
}

// addQuota makes a namespace with a quota, and waits until that is enforced.
func (s site) addQuota(t *testing.T, namespace, hard string) {
	t.Helper()
	s.AddAccount(t, namespace, "default")
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "compute"}}
	made(t)(nil, yaml.UnmarshalStrict([]byte(hard), &quota.Spec.Hard))
	made(t)(s.Client.CoreV1().ResourceQuotas(namespace).Create(t.Context(), quota, metav1.CreateOptions{}))
	awaitAdmission(t, func() bool { return s.refuses(t, namespace, "must specify limits.cpu") })
}

func (s site) testProbesShareAQuota(t *testing.T) {
	s.addQuota(t, "tight", `{requests.cpu: 100m, requests.memory: 64Mi, limits.cpu: 500m, limits.memory: 1Gi}`)
	for i := range 5 {
		s.addNodeWith(t, fmt.Sprint("worker-", i), corev1.ConditionTrue, 0)
	}
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: "tight"}), "pass: admitted")
	stop := s.playKubelets(t, succeed)
	checks := s.verify.Sandboxes(t.Context(), Probes{Namespace: "tight"})
	if most := stop(); most > 2 {
		t.Errorf("%d probes existed at a time, so the quota was not enforced", most)
	}
	wantFindings(t, checks, "nodes.sandbox", map[string]string{"": "pass: every node (6)"})
}

func (s site) testDryRunShowsAQuota(t *testing.T) {
	s.addQuota(t, "used-up", `{limits.cpu: 1m}`)
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: "used-up"}), "fail: exceeded quota", "fail: exceeded quota")
	checks := s.verify.Sandboxes(t.Context(), Probes{Namespace: "used-up", Timeout: time.Second})
	wantFindings(t, checks, "nodes.sandbox", map[string]string{"control-plane-1": "unknown: exceeded quota"})
}

func (s site) testDryRunShowsPodSecurity(t *testing.T) {
	made(t)(s.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: "restricted", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}, metav1.CreateOptions{}))
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: "restricted"}), `fail: seLinuxOptions (container "probe" set forbidden securityContext.seLinuxOptions: type "spc_t")`)
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: "restricted", SkipNodeProbe: true}), "pass: admitted")
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: "missing", SkipNodeProbe: true}), "fail: not found")
}

func (s site) testDryRunShowsAWebhook(t *testing.T) {
	const namespace, trusted = "guarded", "trusted.example.com/busybox:1"
	policy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: strings.Contains(string(review.Request.Object.Raw), trusted),
			Result: &metav1.Status{Message: "untrusted registry"},
		}
		if err := json.NewEncoder(w).Encode(review); err != nil {
			t.Error(err)
		}
	}))
	defer policy.Close()
	s.AddAccount(t, namespace, "default")
	made(t)(s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "images"},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "images.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &policy.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: policy.Certificate().Raw}),
			},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{}))
	awaitAdmission(t, func() bool { return s.refuses(t, namespace, "untrusted registry") })

	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: namespace}), "fail: untrusted registry", "fail: untrusted registry")
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: namespace, ProbeImage: trusted}), "pass: "+trusted)
	policy.Close()
	wantAdmission(t, s.dryRun(t, Needs{ProbeNamespace: namespace, SkipNodeProbe: true}), "unknown: failed calling webhook")
}

func (s site) testProbeImage(t *testing.T) {
	wantAdmission(t, s.dryRun(t, Needs{}), "pass: "+DefaultProbeImage)

	labels := map[string]string{"k8s-app": "kops-controller"}
	made(t)(s.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "kops-controller"},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "kops-controller", Image: "mirror.example.com/kops-kops-controller:1.37.0"}}},
			},
		},
	}, metav1.CreateOptions{}))
	const mirrored = "mirror.example.com/e2e-test-images-busybox:1.37.0-1@sha256:0ffbe172f8d245c83f285c6992b452c53d085661e03ddfd3b484332026e6c8bb"
	wantAdmission(t, s.dryRun(t, Needs{}), "warn: "+mirrored)
	for given, want := range map[string]string{"": mirrored, DefaultProbeImage: DefaultProbeImage} {
		var got string
		stop := s.playKubelets(t, func(pod *corev1.Pod) {
			got = pod.Spec.Containers[0].Image
			succeed(pod)
		})
		s.verify.Sandboxes(t.Context(), Probes{Image: given})
		stop()
		if got != want {
			t.Errorf("given the image %q, the probe has %s, want %s", given, got, want)
		}
	}
}
