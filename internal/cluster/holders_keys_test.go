package cluster

import (
	"crypto/rsa"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// rotated is a real API server that signs with a new key, and still accepts the cluster's first.
type rotated struct {
	switched
	newKey *rsa.PrivateKey
	// named and bare are legacy tokens of the old key, with and without a kid.
	named, bare string
}

func keyFile(t *testing.T, key *rsa.PrivateKey) string {
	t.Helper()
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	made(t)(nil, err)
	path := filepath.Join(t.TempDir(), "service-account.key")
	made(t)(nil, os.WriteFile(path, text, 0o600))
	return path
}

// signSecrets runs a real kube-controller-manager with a key until a Secret of the account has a token.
func (s switched) signSecrets(t *testing.T, key *rsa.PrivateKey, account string, known ...string) (name, token string) {
	t.Helper()
	manager := exec.CommandContext(t.Context(), "kube-controller-manager", "--kubeconfig="+s.Kubeconfig(t), "--controllers=serviceaccount-token",
		"--service-account-private-key-file="+keyFile(t, key), "--leader-elect=false", "--secure-port=0")
	made(t)(nil, manager.Start())
	defer func() { _, _ = manager.Process.Kill(), manager.Wait() }()
	for end := time.Now().Add(3 * time.Minute); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		list, err := s.Client.CoreV1().Secrets("shop").List(t.Context(), metav1.ListOptions{})
		made(t)(nil, err)
		for _, secret := range list.Items {
			if secret.Annotations[corev1.ServiceAccountNameKey] == account && len(secret.Data["token"]) > 0 && !slices.Contains(known, secret.Name) {
				return secret.Name, string(secret.Data["token"])
			}
		}
	}
	t.Fatal("kube-controller-manager filled in no token")
	return "", ""
}

// addLegacySecret adds an account and its Secret. With withToken that has a token without a kid, as Kubernetes once wrote them.
func (s switched) addLegacySecret(t *testing.T, name string, withToken bool) (token string) {
	t.Helper()
	s.AddAccount(t, "shop", name)
	account, err := s.Client.CoreV1().ServiceAccounts("shop").Get(t.Context(), name, metav1.GetOptions{})
	made(t)(nil, err)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-token", Annotations: map[string]string{corev1.ServiceAccountNameKey: name}},
		Type:       corev1.SecretTypeServiceAccountToken,
	}
	if withToken {
		const prefix = "kubernetes.io/serviceaccount/"
		token = s.Sign(t, map[string]any{
			"iss": claims.LegacyIssuer, "sub": claims.UserPrefix + "shop:" + name, prefix + "namespace": "shop", prefix + "secret.name": secret.Name,
			prefix + "service-account.name": name, prefix + "service-account.uid": account.UID,
		})
		secret.StringData = map[string]string{"token": token}
	}
	made(t)(s.Client.CoreV1().Secrets("shop").Create(t.Context(), secret, metav1.CreateOptions{}))
	return token
}

func TestEvidenceOfAKey(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t)
	verify, err := New(cluster.WithNodeLogs(cluster.Config), nil)
	made(t)(nil, err)
	s := rotated{switched: switched{site: site{Cluster: cluster, verify: verify}}, newKey: testcluster.NewKey(t)}
	s.AddNode(t, "worker")
	s.outside = s.mint(t, "outside", "ci")
	s.addLegacySecret(t, "named", false)
	_, s.named = s.signSecrets(t, s.Key, "named")
	s.bare = s.addLegacySecret(t, "bare", true)
	s.addLegacySecret(t, "idle", true)
	made(t)(s.Client.CoreV1().ServiceAccounts("shop").Update(t.Context(), &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: "idle"}, Secrets: []corev1.ObjectReference{{Name: "idle-token"}},
	}, metav1.UpdateOptions{}))

	s.Servers[0].Restart(t, testcluster.Options{Key: s.newKey, AuditPolicy: audit.TemporaryPolicy, Flags: []string{"--service-account-key-file=" + keyFile(t, s.Key)}})
	oldKID, newKID := claims.Find([]byte(s.outside))[0].Key, claims.Find([]byte(s.mint(t, "outside", "ci")))[0].Key
	s.search = Search{
		Outgoing: issuer.OldKey, Keys: &KeySearch{Outgoing: []string{oldKID}, Accepted: []string{newKID, oldKID}}, SwitchTime: nextSecond(), ScanSecrets: true,
	}
	s.search.Servers, err = verify.Servers(t.Context())
	made(t)(nil, err)

	t.Run("legacy Secrets", s.testLegacySecrets)
	t.Run("own token", s.testOwnKey)
	t.Run("without rights", s.testUnlistedSecrets)
	t.Run("the way out", s.testSecondSecret)
	t.Run("the canary", s.testRefusedKeys)
}

func (s rotated) testLegacySecrets(t *testing.T) {
	s.call(t, s.named, "jenkins")
	s.call(t, s.outside, "deployer")
	made(t)(s.Client.CoreV1().ConfigMaps("shop").Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeconfig"}, Data: map[string]string{"config": "token: " + s.bare},
	}, metav1.CreateOptions{}))
	pod := testcluster.Pod("shop", "reader", "worker")
	pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "bare-token"}}}}
	s.AddAccount(t, "shop", "default")
	s.AddPod(t, pod)

	found := s.holders(t, s.search)
	wantCheck(t, found.Checks, "keys.legacy", issuer.Fail, "shop/named-token", `callers: "jenkins" from 127.0.0.1`)
	wantCheck(t, found.Checks, "keys.legacy", issuer.Fail, "shop/bare-token", "pods that read it: reader; copies: ConfigMap shop/kubeconfig")
	wantCheck(t, found.Checks, "keys.legacy", issuer.Fail, "shop/idle-token", "no use of it is known")
	wantHolders(t, found, "outside", "Caller/ci unknown unknown")

	// The label alone gives the last use, and no flag leaves the Secrets out.
	s.search.ScanSecrets, s.search.Servers, s.search.SwitchTime, s.search.Outlook = false, nil, time.Time{}, true
	fresh, err := New(s.Config, nil)
	made(t)(nil, err)
	found = site{verify: fresh}.holders(t, s.search)
	wantCheck(t, found.Checks, "keys.legacy", issuer.Fail, "shop/named-token", "it was last used on 20")
	wantCheck(t, found.Checks, "keys.legacy", issuer.Fail, "shop/bare-token", "no use was recorded since 20")
}

func (s rotated) testOwnKey(t *testing.T) {
	for token, want := range map[string]int{s.named: 1, s.bare: 1, s.outside: 1, s.mint(t, "outside", "ci"): 0} {
		own, err := New(s.bearer(token, ""), nil)
		made(t)(nil, err)
		if got := own.OwnToken(t.Context(), s.search); len(got) != want || want > 0 && got[0].Result != issuer.Fail {
			t.Errorf("%+v: got %+v", claims.Find([]byte(token)), got)
		}
	}
}

func (s rotated) testUnlistedSecrets(t *testing.T) {
	made(t)(s.Client.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "lister"}, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"pods", "nodes", "namespaces", "serviceaccounts"}},
	}}, metav1.CreateOptions{}))
	s.bind(t, "lister", rbacv1.Subject{Kind: "User", Name: "lister"})
	lister, err := New(s.User(t, "lister"), nil)
	made(t)(nil, err)
	s.search.ScanSecrets, s.search.Servers = false, nil
	wantCheck(t, site{verify: lister}.holders(t, s.search).Checks, "keys.legacy", issuer.Unknown, "secrets", "forbidden")
}

// The remedy's commands are run as they stand.
func (s rotated) testSecondSecret(t *testing.T) {
	checks := s.holders(t, s.search).Checks
	remedy := checks[slices.IndexFunc(checks, func(c issuer.Check) bool { return c.Subject == "shop/named-token" })].Remedy
	commands := regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(remedy, -1)
	run := func(line string) {
		command := exec.CommandContext(t.Context(), "sh", "-c", line)
		command.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "KUBECONFIG=" + s.Kubeconfig(t)}
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", line, err, output)
		}
	}
	run(commands[0][1])
	second, token := s.signSecrets(t, s.newKey, "named", "named-token")
	s.call(t, s.named, "jenkins")
	s.call(t, token, "jenkins")
	run(commands[1][1])
	made(t)(nil, s.Client.CoreV1().Pods("shop").Delete(t.Context(), "reader", *metav1.NewDeleteOptions(0)))
	wantHolders(t, s.holders(t, s.search), "shop", "Secret/"+second+" clear", "Secret/bare-token holds fail", "Secret/idle-token holds fail")
}

// A server that has lost the key refuses its tokens in words that depend on the kid, and on the server's release.
func (s rotated) testRefusedKeys(t *testing.T) {
	for _, binary := range []string{"kube-apiserver", "kube-apiserver-1.25.3"} {
		server := testcluster.Start(t, testcluster.Options{Binary: binary}).Servers[0]
		for _, token := range []string{s.outside, s.named, s.bare} {
			config := rest.AnonymousClientConfig(server.Config)
			config.BearerToken = token
			if _, err := kubernetes.NewForConfigOrDie(config).Discovery().ServerVersion(); err == nil {
				t.Fatal("a request was not refused")
			}
		}
		start, log := time.Now().Truncate(time.Second), rejection.ServerLog{}
		for line := range strings.Lines(server.Output(t)) {
			log.Add(start, start.Add(5*time.Second), []byte(line))
		}
		watch := rejection.Watch{
			To:   []issuer.Counters{{Server: "a", Node: "a", Started: start, At: start.Add(time.Minute), Attempts: 100, Errors: 3}},
			Logs: rejection.ServerLogs{"a": log}, Dropped: []string{"a"}, Key: true,
		}
		wantCheck(t, issuer.Checks{watch.Judge()}, "drop.canary", issuer.Fail, "", "without the old key")
		watch.Logs, watch.Key = watch.Logs.IgnoringKeys(), false
		wantCheck(t, issuer.Checks{watch.Judge()}, "drop.canary", issuer.Pass, "", "3 for which the servers logged another cause")
	}
}

func wantCheck(t *testing.T, checks issuer.Checks, id string, result issuer.Result, subject, text string) {
	t.Helper()
	if !slices.ContainsFunc(checks, func(c issuer.Check) bool {
		return c.ID == id && c.Result == result && c.Subject == subject && strings.Contains(c.Message, text)
	}) {
		t.Errorf("no check %s %s of %q with %q among:\n%+v", id, result, subject, text, checks)
	}
}
