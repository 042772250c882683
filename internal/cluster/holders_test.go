package cluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// site is a real API server that audits, and the Cluster under test.
type site struct {
	*testcluster.Cluster
	verify   *Cluster
	auditLog string
}

// made fails the test if creating an object did: made(t)(client.Create(…)).
func made(t *testing.T) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
}

func (s site) mint(t *testing.T, namespace, account string) string {
	t.Helper()
	s.AddAccount(t, namespace, account)
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(365 * 24 * 3600))}}
	request, err := s.Client.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account, request, metav1.CreateOptions{})
	made(t)(nil, err)
	return request.Status.Token
}

// call makes a request with the token.
func (s site) call(t *testing.T, token, agent string) {
	t.Helper()
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken, config.UserAgent = token, agent
	made(t)(kubernetes.NewForConfigOrDie(config).Discovery().ServerVersion())
}

func (s site) holders(t *testing.T, search Search) Evidence {
	t.Helper()
	evidence, err := s.verify.Holders(t.Context(), search)
	made(t)(nil, err)
	if text, _ := json.Marshal(evidence); strings.Contains(string(text), "eyJ") {
		t.Fatalf("a token is in the evidence: %s", text)
	}
	return evidence
}

// nextSecond waits for the clock to pass a whole second, which is as fine as the cluster's times are.
func nextSecond() time.Time {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	time.Sleep(time.Until(next))
	return next
}

// wantHolders compares the holders in a namespace, each as "KIND/NAME VERDICT", and the result of its check if it has one.
func wantHolders(t *testing.T, e Evidence, namespace string, want ...string) {
	t.Helper()
	var got []string
	for _, h := range e.Holders {
		if h.Namespace != namespace {
			continue
		}
		line := fmt.Sprintf("%s/%s %s", h.Kind, h.Name, h.Verdict)
		if i := slices.IndexFunc(e.Checks, func(c issuer.Check) bool { return c.Subject == namespace+"/"+h.Name }); i >= 0 {
			line += " " + string(e.Checks[i].Result)
		}
		got = append(got, line)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("holders in %s:\n got %q\nwant %q", namespace, got, want)
	}
}

func TestEvidence(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	policy, auditLog := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log")
	made(t)(nil, os.WriteFile(policy, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n"), 0o600))
	flags := []string{"--audit-policy-file=" + policy, "--audit-log-path=" + auditLog}
	cluster := testcluster.Start(t, testcluster.Options{Issuers: []string{testcluster.Old, testcluster.New}, Flags: flags})
	verify, err := New(cluster.Config, nil)
	made(t)(nil, err)
	s := site{cluster, verify, auditLog}
	s.AddNode(t, "worker")

	t.Run("pods", s.testPods)
	t.Run("minters", s.testMinters)
	t.Run("pasted tokens", s.testPasted)
	t.Run("audit log", s.testAuditLog)
	t.Run("stale counter", s.testStaleCounter)
	t.Run("without rights", s.testWithoutRights)
	t.Run("probes", s.testProbes)
}

func switchedAt(at time.Time) Search {
	return Search{Outgoing: testcluster.Old, Accepted: issuer.Issuers{testcluster.New, testcluster.Old}, SwitchTime: at, ScanSecrets: true}
}

func (s site) testPods(t *testing.T) {
	source := func(p *corev1.Pod) *corev1.ServiceAccountTokenProjection {
		return p.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken
	}
	for name, change := range map[string]func(*corev1.Pod){
		"plain":       func(*corev1.Pod) {},
		"pending":     func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending },
		"unscheduled": func(p *corev1.Pod) { p.Spec.NodeName, p.Status.Phase = "", corev1.PodPending },
		"finished":    func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded },
		"unmounted":   func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts = nil },
		"lost-node":   func(p *corev1.Pod) { p.Spec.NodeName, p.Spec.PriorityClassName = "deleted", "system-node-critical" },
		"critical":    func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-node-critical" },
		"terminating": func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-node-critical" },
		"orphan":      func(p *corev1.Pod) { p.Spec.ServiceAccountName = "deleted" },
		"sub-path":    func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts[0].SubPath = "token" },
		"only-ca":     func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts[0].SubPath = "ca.crt" },
		"irsa": func(p *corev1.Pod) {
			source(p).Audience, source(p).ExpirationSeconds = issuer.STSAudience, new(int64(86400))
		},
		"init-only": func(p *corev1.Pod) {
			p.Spec.InitContainers, p.Spec.Containers = p.Spec.Containers, []corev1.Container{{Name: "other", Image: "none"}}
			p.Status.Phase = corev1.PodPending
		},
		"our-job": func(p *corev1.Pod) {
			p.Labels = map[string]string{"app.kubernetes.io/name": "issuer-migrate"}
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "verify", UID: "u", Controller: new(true)}}
		},
	} {
		pod := testcluster.Pod("pods", name, "worker")
		change(pod)
		s.AddPod(t, pod)
	}
	made(t)(nil, s.Client.CoreV1().ServiceAccounts("pods").Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	made(t)(nil, s.Client.CoreV1().Pods("pods").Delete(t.Context(), "terminating", metav1.DeleteOptions{}))
	search := switchedAt(nextSecond())
	s.AddPod(t, testcluster.Pod("pods", "new", "worker"))

	evidence := s.holders(t, search)
	wantHolders(t, evidence, "pods",
		"Pod/plain holds waiting", "Pod/pending holds waiting", "Pod/init-only holds waiting", "Pod/lost-node holds waiting", "Pod/terminating holds waiting",
		"Pod/critical holds fail", "Pod/sub-path holds fail", "Pod/irsa holds waiting",
		"Pod/orphan clear warn", "Pod/unscheduled clear", "Pod/new clear", "Pod/our-job likely")
	wantHolders(t, evidence, "kube-system") // the API server's mirror pod

	if forecast := s.holders(t, Search{}); forecast.Checks.Open() || forecast.Checks.Blocked() {
		t.Errorf("a forecast must neither open the gate nor block: %+v", forecast.Checks)
	}
	if users, err := s.verify.AWSUsers(t.Context()); err != nil || len(users) != 1 || users[0].Name != "irsa" {
		t.Errorf("AWS users: %+v, %v", users, err)
	}
}

// Each verdict is also held against what the server's own authorizer says.
func (s site) testMinters(t *testing.T) {
	const ns = "minters"
	rule := func(verb, resource string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{Verbs: []string{verb}, APIGroups: []string{""}, Resources: []string{resource}}}
	}
	s.AddAccount(t, ns, "target")
	rules := map[string][]rbacv1.PolicyRule{
		"exact": rule("create", "serviceaccounts/token"), "wild": rule("*", "*/token"), "as-user": rule("create", "*"),
		"reads": rule("get", "serviceaccounts/token"), "accounts": rule("create", "serviceaccounts"), "edit": nil,
	}
	for name, rules := range rules {
		meta := metav1.ObjectMeta{Name: name}
		binding := &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: name}}}
		switch name {
		case "as-user":
			binding.Subjects = []rbacv1.Subject{{Kind: "User", Name: "system:serviceaccount:minters:as-user"}}
		case "edit":
			binding.RoleRef = rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-edit"}
		}
		made(t)(s.Client.RbacV1().RoleBindings("minters").Create(t.Context(), binding, metav1.CreateOptions{}))
		made(t)(s.Client.RbacV1().Roles(ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{}))
		pod := testcluster.Pod(ns, name, "worker")
		pod.Spec.ServiceAccountName = name
		s.AddPod(t, pod)
	}
	s.AddPod(t, testcluster.Pod("admins", "by-group", "worker"))
	made(t)(s.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "admins"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:serviceaccounts:admins"}},
	}, metav1.CreateOptions{}))
	s.AddPod(t, testcluster.Pod(ns, "unbound", "worker"))
	evidence := s.holders(t, switchedAt(nextSecond()))
	found := map[string]string{}
	for _, h := range evidence.Holders {
		found[h.Namespace+"/"+h.Name] = h.Evidence
	}

	minters, want := 0, []string{"Pod/unbound holds waiting"}
	for name := range rules {
		config := rest.CopyConfig(s.Config)
		config.Impersonate.UserName = "system:serviceaccount:minters:" + name
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ServiceAccounts(ns).CreateToken(t.Context(), "target", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		why := "has rights" // and there is no log to show it on a new token
		if err == nil {
			minters, why = minters+1, "can create tokens"
		}
		if want = append(want, "Pod/"+name+" holds fail"); !strings.Contains(found[ns+"/"+name], why) {
			t.Errorf("%s: got %q, want %q", name, found[ns+"/"+name], why)
		}
	}
	if minters != 4 {
		t.Errorf("the server lets %d of them mint, which this test doesn't mean", minters)
	}
	wantHolders(t, evidence, ns, want...)
	wantHolders(t, evidence, "admins", "Pod/by-group holds fail")
}

func (s site) testPasted(t *testing.T) {
	const ns = "pasted"
	old := s.mint(t, ns, "ci")
	secrets := s.Client.CoreV1().Secrets(ns)
	secret := func(name, value string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"value": value}}
	}
	legacy := s.Sign(t, map[string]any{"iss": "kubernetes/serviceaccount", "sub": "system:serviceaccount:pasted:ci"})
	for name, value := range map[string]string{"kubeconfig": "users:\n- user:\n    token: " + old, "legacy": legacy, "password": "hunter2"} {
		made(t)(secrets.Create(t.Context(), secret(name, value), metav1.CreateOptions{}))
	}
	made(t)(s.Client.CoreV1().ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "wrapped"}, Data: map[string]string{"v": base64.StdEncoding.EncodeToString([]byte(old))},
	}, metav1.CreateOptions{}))
	user := func(name string) {
		pod := testcluster.Pod(ns, name, "worker")
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "kubeconfig"}}}}
		s.AddPod(t, pod)
	}
	search := switchedAt(time.Now().Add(-time.Minute))
	user("before")
	wantHolders(t, s.holders(t, search), ns, "Secret/kubeconfig holds fail", "Secret/legacy clear", "ConfigMap/wrapped holds fail", "Pod/before clear")

	// The token is older than the pod, so only the time of the write tells that the pod read another.
	renewed := s.Sign(t, map[string]any{"iss": testcluster.New, "sub": "system:serviceaccount:pasted:ci", "iat": search.SwitchTime.Unix()})
	made(t)(nil, s.Client.CoreV1().ConfigMaps(ns).Delete(t.Context(), "wrapped", metav1.DeleteOptions{}))
	nextSecond()
	made(t)(secrets.Update(t.Context(), secret("kubeconfig", renewed), metav1.UpdateOptions{}))
	nextSecond()
	user("after")
	wantHolders(t, s.holders(t, search), ns, "Secret/kubeconfig clear", "Secret/legacy clear", "Pod/before holds fail", "Pod/after clear")
}

func (s site) testWithoutRights(t *testing.T) {
	var err error
	s.verify, err = New(s.User(t, "viewer"), nil)
	made(t)(nil, err)
	search := switchedAt(time.Now().Add(-time.Minute))
	if _, err := s.verify.Holders(t.Context(), search); err == nil || !strings.Contains(err.Error(), "forbidden") {
		t.Errorf("with no rights at all: %v", err)
	}
	meta := metav1.ObjectMeta{Name: "viewer"}
	made(t)(s.Client.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"pods", "nodes", "namespaces", "serviceaccounts"}},
	}}, metav1.CreateOptions{}))
	made(t)(s.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "viewer"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "viewer"}},
	}, metav1.CreateOptions{}))
	search.SwitchTime, search.NodeProbe = nextSecond(), true

	var unseen []string
	for _, check := range s.holders(t, search).Checks {
		if check.Result == issuer.Unknown && strings.Contains(check.Message, "forbidden") {
			unseen = append(unseen, check.ID)
		}
	}
	if want := []string{"holders.pods", "holders.nodes", "holders.secrets"}; !slices.Equal(slices.Compact(unseen), want) {
		t.Errorf("unknown for lack of rights: got %q, want %q", unseen, want)
	}
}
