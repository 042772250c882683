package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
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
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// switched is a real API server that has gone from OLD to NEW, with the temporary audit policy.
type switched struct {
	site
	kubelet *testcluster.Kubelet
	search  Search
	// outside and admin are tokens of OLD.
	outside, admin string
}

func (s switched) bearer(token, agent string) *rest.Config {
	config := rest.AnonymousClientConfig(s.Config)
	config.BearerToken, config.UserAgent = token, agent
	return config
}

func (s switched) bind(t *testing.T, role string, subject rbacv1.Subject) {
	t.Helper()
	made(t)(s.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{subject},
	}, metav1.CreateOptions{}))
}

func (s switched) facts(t *testing.T) holders.Facts {
	t.Helper()
	facts, err := s.verify.holderFacts(t.Context(), s.search, holders.Question{Outgoing: testcluster.Old, SwitchTime: s.search.SwitchTime})
	made(t)(nil, err)
	return facts
}

func TestTheServersOwnLogs(t *testing.T) {
	t.Parallel()
	options := testcluster.Options{
		Issuers: []string{testcluster.Old, testcluster.New}, AuditPolicy: audit.TemporaryPolicy,
		Flags: []string{"--audit-log-maxsize=1", "--min-request-timeout=600"},
	}
	cluster := testcluster.Start(t, options)
	verify, err := New(cluster.WithNodeLogs(cluster.Config), nil)
	made(t)(nil, err)
	s := switched{site: site{Cluster: cluster, verify: verify}, kubelet: cluster.StartKubelet(t, cluster.Servers[0].Node)}
	s.AddNode(t, "worker")
	s.outside, s.admin = s.mint(t, "outside", "ci"), s.mint(t, "self", "admin")
	s.bind(t, "cluster-admin", rbacv1.Subject{Kind: "ServiceAccount", Namespace: "self", Name: "admin"})
	s.bind(t, "system:aggregate-to-view", rbacv1.Subject{Kind: "Group", Name: "system:serviceaccounts"})

	options.Issuers = []string{testcluster.New, testcluster.Old}
	s.Servers[0].Restart(t, options)
	s.search = switchedAt(time.Time{})
	s.search.AuditPolicy = func(_ context.Context, path string) string {
		return map[string]string{testcluster.AuditPolicyPath: audit.TemporaryPolicy}[path]
	}
	s.search.Servers, err = verify.Servers(t.Context())
	made(t)(nil, err)

	t.Run("callers", s.testCallers)
	t.Run("watches and rotation", s.testWatches)
	t.Run("stale tokens", s.testExplainedRise)
	t.Run("own token", s.testOwnToken)
	t.Run("without nodes/proxy", s.testWithoutProxy)
	t.Run("causes of errors", s.testCauses)
}

// The log has the events of both processes, and both tokens are from before the switch time.
func (s switched) testCallers(t *testing.T) {
	nextSecond()
	nextSecond()
	early := s.mint(t, "outside", "early")
	s.search.SwitchTime = nextSecond()
	s.call(t, s.outside, "deploy/1")
	s.call(t, early, "deploy/1")
	wantHolders(t, s.holders(t, s.search), "outside", "Caller/ci holds fail")
}

func (s switched) testWatches(t *testing.T) {
	open := func() (use audit.Use) {
		facts := s.facts(t)
		if c := facts.Audit.Servers[0]; c.Err != nil || c.Policy.Extent("outside/ci") != audit.All || facts.LongestWatch != 20*time.Minute || c.Since.After(c.Started) {
			t.Fatalf("the log covers %+v, and watches last %s", c, facts.LongestWatch)
		}
		return facts.Audit.Uses[slices.IndexFunc(facts.Audit.Uses, func(u audit.Use) bool { return u.Account == "outside/ci" })]
	}
	config := s.bearer(s.outside, "deploy/1")
	config.QPS = -1
	client := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("outside")
	watch, err := client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	made(t)(nil, err)
	before := open()
	if before.WatchEnds.Sub(before.Last) != 20*time.Minute {
		t.Errorf("with a watch open: %+v", before)
	}

	// Each event has the selector, so the server rotates its log twice.
	const calls = 120
	for range calls {
		made(t)(client.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + strings.Repeat("a", 10_000)}))
	}
	watch.Stop()
	after := open()
	for end := time.Now().Add(30 * time.Second); !after.WatchEnds.IsZero() && time.Now().Before(end); after = open() {
		time.Sleep(100 * time.Millisecond)
	}
	listing, err := s.verify.client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes/" + s.Servers[0].Node + "/proxy/logs/").DoRaw(t.Context())
	made(t)(nil, err)
	if !after.WatchEnds.IsZero() || after.Requests != before.Requests+calls+1 || !strings.Contains(string(listing), "audit-") {
		t.Errorf("from %+v to %+v, in the files %s", before, after, listing)
	}
}

// What the log is taken to have added to the counter is held against the counter itself.
func (s switched) testExplainedRise(t *testing.T) {
	direct := s.AddPod(t, testcluster.Pod("stale", "direct", "worker"))
	reviewed := s.AddPod(t, testcluster.Pod("reviewed", "client", "worker"))
	s.search.SwitchTime = nextSecond()
	token := s.staleToken(t, direct)
	for range 5 {
		s.call(t, token, "old-client/0.1")
	}
	wantHolders(t, s.holders(t, s.search), "stale", "Pod/direct holds fail")
	unlogged := func() float64 {
		facts := s.facts(t)
		left := facts.Counters[0].Stale
		for _, n := range facts.Audit.Servers[0].Counted {
			left -= float64(n)
		}
		return left
	}
	if n := unlogged(); n != 0 {
		t.Errorf("the counter is %.0f off from the log", n)
	}
	made(t)(s.Client.AuthenticationV1().TokenReviews().Create(t.Context(),
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: s.staleToken(t, reviewed)}}, metav1.CreateOptions{}))
	if n := unlogged(); n != 1 {
		t.Errorf("after a TokenReview, which is counted and not logged, it is %.0f off", n)
	}
}

func (s switched) testOwnToken(t *testing.T) {
	s.search.SwitchTime = nextSecond()
	fresh, dir := s.mint(t, "self", "admin"), t.TempDir()
	ways := map[string]func(token string) *rest.Config{
		"in the kubeconfig": func(token string) *rest.Config { return s.bearer(token, "") },
		"in a file": func(token string) *rest.Config {
			config := s.bearer("", "")
			config.BearerTokenFile = filepath.Join(dir, "token")
			made(t)(nil, os.WriteFile(config.BearerTokenFile, []byte(token), 0o600))
			return config
		},
		"from a plugin": func(token string) *rest.Config {
			const version = "client.authentication.k8s.io/v1"
			config := s.bearer("", "")
			config.ExecProvider = &clientcmdapi.ExecConfig{
				APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "echo",
				Args: []string{fmt.Sprintf(`{"apiVersion":%q,"kind":"ExecCredential","status":{"token":%q}}`, version, token)},
			}
			return config
		},
		"under another name": func(token string) *rest.Config {
			config := s.bearer(token, "")
			config.Impersonate = rest.ImpersonationConfig{UserName: "someone", Groups: []string{"system:masters"}}
			return config
		},
		"added by a proxy": func(token string) *rest.Config {
			target, _ := url.Parse(s.Config.Host)
			proxy := httputil.NewSingleHostReverseProxy(target)
			var err error
			proxy.Transport, err = rest.TransportFor(s.bearer(token, ""))
			made(t)(nil, err)
			server := httptest.NewServer(proxy)
			t.Cleanup(server.Close)
			return &rest.Config{Host: server.URL}
		},
	}
	for way, config := range ways {
		for token, blocks := range map[string]bool{s.admin: true, fresh: false} {
			own, err := New(s.WithNodeLogs(config(token)), nil)
			made(t)(nil, err)
			evidence, err := own.Holders(t.Context(), s.search)
			made(t)(nil, err)
			checks := slices.DeleteFunc(evidence.Checks, func(c issuer.Check) bool { return c.ID != "holders.self" })
			if checks.Waive([]issuer.Waiver{{ID: "holders.self"}}).Blocked() != blocks {
				t.Errorf("%s, a token that must block (%t): %+v", way, blocks, checks)
			}
			if way != "added by a proxy" && own.OwnToken(t.Context(), Search{Outgoing: testcluster.Old}).Blocked() != blocks {
				t.Errorf("%s: OwnToken differs", way)
			}
		}
	}
}

func (s switched) testWithoutProxy(t *testing.T) {
	made(t)(s.Client.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "lister"}, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"list"}, APIGroups: []string{"*"}, Resources: []string{"*"}},
		{Verbs: []string{"get"}, APIGroups: []string{"", "discovery.k8s.io"}, Resources: []string{"nodes", "endpointslices"}},
	}}, metav1.CreateOptions{}))
	s.bind(t, "lister", rbacv1.Subject{Kind: "User", Name: "lister"})
	var err error
	s.verify, err = New(s.WithNodeLogs(s.User(t, "lister")), nil)
	made(t)(nil, err)
	s.search.SwitchTime = nextSecond()
	checks := s.holders(t, s.search).Checks
	if c := checks[slices.IndexFunc(checks, func(c issuer.Check) bool { return c.ID == "holders.outside" })]; c.Result != issuer.Warn || !strings.Contains(c.Message, "403 Forbidden") {
		t.Errorf("got %+v", c)
	}
}

// Each kind of error is made on a server without OLD, and read back from its log through its kubelet.
func (s switched) testCauses(t *testing.T) {
	server := s.Servers[0]
	gone := s.mint(t, "causes", "gone")
	made(t)(nil, s.Client.CoreV1().ServiceAccounts("causes").Delete(t.Context(), "gone", metav1.DeleteOptions{}))
	expired := s.Sign(t, map[string]any{"iss": testcluster.New, "aud": testcluster.Audience, "sub": "system:serviceaccount:causes:gone", "exp": time.Now().Add(-time.Hour).Unix()})
	webhook := httptest.NewTLSServer(http.NotFoundHandler())
	webhook.Close()
	hook := filepath.Join(t.TempDir(), "webhook.yaml")
	made(t)(nil, os.WriteFile(hook, fmt.Appendf(nil,
		"{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: %q}}]}", webhook.URL), 0o600))

	mirror := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: server.Pod}}
	reader := &rejection.ServerLogReader{Client: s.Client}
	for _, test := range []struct {
		flags   []string
		clients []*rest.Config
		want    rejection.Causes
	}{
		{nil, []*rest.Config{s.ExpiredUser(t, "admin"), s.bearer(expired, ""), s.bearer(gone, ""), s.bearer(s.outside, "")}, rejection.Causes{Unrelated: 1, Dead: 2, Unexplained: 1}},
		{[]string{"--authentication-token-webhook-config-file=" + hook}, []*rest.Config{s.bearer("k8s-aws-v1.abc", "")}, rejection.Causes{Unrelated: 2, Dead: 2, Unexplained: 1}},
	} {
		server.Restart(t, testcluster.Options{Issuers: []string{testcluster.New}, Flags: test.flags})
		for _, config := range test.clients {
			if _, err := kubernetes.NewForConfigOrDie(config).Discovery().ServerVersion(); err == nil {
				t.Fatal("a request was not refused")
			}
		}
		var refusals []string
		for line := range strings.Lines(server.Output(t)) {
			if strings.Contains(line, "Unable to authenticate") {
				refusals = append(refusals, line)
				s.kubelet.Log(mirror, false, time.Now(), strings.TrimSpace(line))
			}
		}
		reading, err := s.verify.Counters(t.Context(), s.search.Servers)
		made(t)(nil, err)
		var got rejection.Causes
		for _, c := range reader.Read(t.Context(), reading)[reading[0].Server].Seconds {
			got = rejection.Causes{Unrelated: got.Unrelated + c.Unrelated, Dead: got.Dead + c.Dead, Unexplained: got.Unexplained + c.Unexplained}
		}
		if got != test.want || int(reading[0].Errors) != len(refusals) {
			t.Errorf("got %+v and a count of %.0f, want %+v, from:\n%s", got, reading[0].Errors, test.want, refusals)
		}
	}
}
