package rollout

import (
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/go-jose/go-jose/v4"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/state"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// bucket serves the documents of testcluster.New with its keys, and nothing if it has none.
type bucket struct{ keys []jose.JSONWebKey }

func (b *bucket) Do(r *http.Request) (*http.Response, error) {
	w, list := httptest.NewRecorder(), []string{"any"}
	var body any = jose.JSONWebKeySet{Keys: b.keys}
	if strings.HasSuffix(r.URL.Path, issuer.DiscoveryPath) {
		body = map[string]any{
			"issuer": testcluster.New, "jwks_uri": testcluster.New + "/" + issuer.KeysPath,
			"response_types_supported": list, "subject_types_supported": list, "id_token_signing_alg_values_supported": list,
		}
	}
	if len(b.keys) == 0 {
		w.WriteHeader(http.StatusForbidden)
	}
	err := json.NewEncoder(w).Encode(body)
	return w.Result(), err
}

func publicHalf(t *testing.T, key *rsa.PrivateKey) jose.JSONWebKey {
	t.Helper()
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256(der)
	return jose.JSONWebKey{Key: key.Public(), KeyID: base64.RawURLEncoding.EncodeToString(sum[:])}
}

// withoutKubelets gives fixed findings in place of starting pods.
type withoutKubelets struct {
	*cluster.Cluster
	found issuer.Checks
}

func (w withoutKubelets) Sandboxes(context.Context, cluster.Probes) issuer.Checks { return w.found }

// It runs as the account of deploy/watch.yaml. The cases share the API servers, and so run in order.
func TestTheWatchWithAnAPIServer(t *testing.T) {
	c := testcluster.Start(t)
	kubeconfig, cache := c.Kubeconfig(t), t.TempDir()
	kubectl := func(args ...string) {
		t.Helper()
		if out, err := exec.CommandContext(t.Context(), "kubectl", append(args, "--kubeconfig", kubeconfig, "--cache-dir", cache)...).CombinedOutput(); err != nil {
			t.Fatalf("%v (`make tools` installs kubectl)\n%s", err, out)
		}
	}
	kubectl("apply", "-f", "../../deploy/watch.yaml")
	token, err := c.Client.CoreV1().ServiceAccounts(state.WatchNamespace).CreateToken(t.Context(), "watch", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	account := rest.AnonymousClientConfig(c.Config)
	account.BearerToken = token.Status.Token
	own, other := publicHalf(t, c.Key), publicHalf(t, testcluster.NewKey(t))
	store := &bucket{}
	var sandboxes issuer.Checks

	// want has each Event's reason, and the id that starts its message.
	run := func(what, want string, keys ...jose.JSONWebKey) (age issuer.Check) {
		t.Helper()
		store.keys = keys
		e, err := New(Config{Kube: account, AWS: aws.Config{HTTPClient: store}})
		if err != nil {
			t.Fatal(err)
		}
		e.Readers.Tokens = withoutKubelets{e.Readers.Tokens.(*cluster.Cluster), sandboxes}
		report, err := e.Watch(t.Context())
		if err != nil || report.Outcome != map[bool]Outcome{true: Blocked, false: Done}[strings.Contains(want, "CheckFailed")] {
			t.Fatalf("%s: %s, %v: %+v", what, report.Outcome, err, report.Checks)
		}
		api := c.Client.CoreV1().Events(state.WatchNamespace)
		events, err := api.List(t.Context(), metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, event := range events.Items {
			if id, _, _ := strings.Cut(event.Message, ":"); event.Type == "Warning" {
				event.Reason += " " + id
			}
			got = append(got, event.Reason)
		}
		if slices.Sort(got); strings.Join(got, ", ") != want {
			t.Errorf("%s: the Events are %q, want %s: %+v", what, got, want, report.Checks)
		}
		if err := api.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Fatal(err)
		}
		return report.Checks[slices.IndexFunc(report.Checks, func(c issuer.Check) bool { return c.ID == check.KeysAge })]
	}
	const passed = "ChecksPassed"

	run("without IRSA", passed)
	c.AddServer(t, testcluster.Options{Issuers: []string{testcluster.Old, testcluster.New}})
	run("half way to trust, with nothing published", passed)
	run("half way to trust, in a stranger's bucket", "CheckFailed discovery.foreign-key", other)
	for _, server := range c.Servers {
		server.Restart(t, testcluster.Options{Issuers: []string{testcluster.New, testcluster.Old}})
	}
	if age := run("at the switch, with no record", passed, own); !strings.Contains(age.Message, "is unknown: the watch first saw it") {
		t.Errorf("%+v", age)
	}
	run("private documents", "CheckFailed discovery.served")
	run("a second key", "CheckFailed discovery.foreign-key", own, other)

	sandboxes = issuer.Checks{issuer.Found(check.NodesSandbox, issuer.Waiting, "a node boots")}
	run("a node boots", passed, own)
	sandboxes = issuer.Checks{issuer.Found(check.NodesSandbox, issuer.Unknown, "a node doesn't answer")}
	run("a node doesn't answer", "CheckFailed nodes.sandbox", own)
	kubectl("cordon", "--selector", "node-role.kubernetes.io/control-plane")
	run("in a roll", passed, own)
	run("a second key in a roll", "CheckFailed discovery.foreign-key", own, other)
	run("private documents in a roll", "CheckFailed discovery.served")
	kubectl("uncordon", "--selector", "node-role.kubernetes.io/control-plane")
	sandboxes = nil

	rotation := issuer.Rotation{
		Outgoing: []issuer.Key{{ID: "1", KID: own.KeyID, Created: time.Now().AddDate(-2, 0, 0)}},
		Incoming: &issuer.Key{ID: "2", KID: other.KeyID, Created: time.Now()},
	}
	record, err := json.Marshal(issuer.NewRecord("", rotation.Migration()))
	if err != nil {
		t.Fatal(err)
	}
	kubectl("create", "configmap", "issuer-migrate", "-n", "kube-system", "--from-literal=record.json="+string(record))
	run("a rotation has published its key", passed+", SigningKeyOld keys.age", own, other)
	run("a third key in a rotation", "CheckFailed discovery.foreign-key, SigningKeyOld keys.age", own, other, publicHalf(t, testcluster.NewKey(t)))
	kubectl("delete", "configmap", "issuer-migrate", "-n", "kube-system")
	run("the key's date outlasts the record", passed+", SigningKeyOld keys.age", own)
}

// podsWithRoles has a pod that takes its token to AWS.
type podsWithRoles struct {
	objects
	some bool
}

func (p podsWithRoles) RoleUses(context.Context) ([]inventory.RoleUse, error) {
	return map[bool][]inventory.RoleUse{true: {{Role: "web"}}}[p.some], nil
}

func TestWhichIssuersMustHaveDocuments(t *testing.T) {
	const s3, otherS3, own = testcluster.New, testcluster.New + "2", "https://oidc.example.com"
	store := &issuer.Store{Bucket: "oidc"}
	for name, c := range map[string]struct {
		issuers issuer.Issuers
		record  issuer.Migration
		roles   bool
		want    []string
	}{
		"S3 signs":                       {issuers: []string{s3}, want: []string{s3}},
		"CloudFront signs":               {issuers: []string{"https://d1.cloudfront.net"}, want: []string{"https://d1.cloudfront.net"}},
		"a plain rename":                 {issuers: []string{own}, record: issuer.Migration{From: testcluster.Old, To: own}},
		"an own domain, with roles":      {issuers: []string{own}, roles: true, want: []string{own}},
		"an own domain, on record":       {issuers: []string{own}, record: issuer.Migration{From: testcluster.Old, To: own, Store: store}, want: []string{own}},
		"trust, before publish":          {issuers: []string{own, s3}, roles: true, record: issuer.Migration{From: own, To: s3, Store: store}},
		"trust, between stores":          {issuers: []string{own, s3}, record: issuer.Migration{From: own, To: s3, Store: store, OwnIRSA: true}, want: []string{own}},
		"switch":                         {issuers: []string{s3, own}, record: issuer.Migration{From: own, To: s3, Store: store}, want: []string{s3}},
		"switch, between stores":         {issuers: []string{s3, own}, record: issuer.Migration{From: own, To: s3, Store: store, OwnIRSA: true}, want: []string{s3, own}},
		"a second store, with no record": {issuers: []string{s3, otherS3}, roles: true, want: []string{s3}},
	} {
		o := &observer{Readers: Readers{Objects: podsWithRoles{some: c.roles}}, record: &state.Record{Record: issuer.Record{Migration: c.record}}}
		var got []string
		for _, url := range c.issuers {
			e, err := expectedOf(t.Context(), o, url, []issuer.Server{{Issuers: c.issuers, Keys: []string{"signer", "spare"}}})
			if err != nil || fmt.Sprint(e.Known) != "[signer spare]" || !e.Optional && fmt.Sprint(e.Signing) != "[signer]" {
				t.Errorf("%s: %+v, %v", name, e, err)
			}
			if !e.Optional {
				got = append(got, url)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if !issuer.IsPrivate(testcluster.Old) || !issuer.IsPrivate("kubernetes/serviceaccount") || issuer.IsPrivate(own) {
		t.Error("the wrong issuers are fetched")
	}
}

func TestARecordExcusesAKeyOnlyWhileItIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		known, distrusted string
		attempt, back     issuer.Stage
		leaked            bool
		want              string
	}{
		"the new key is published":            {known: "old", want: "new"},
		"so it is after a leak":               {known: "old", leaked: true, want: "new"},
		"it is being withdrawn":               {known: "old", distrusted: "2", back: issuer.Initial, want: "new"},
		"it was rolled back":                  {known: "old", distrusted: "2"},
		"a cache has the old key in the drop": {known: "new", distrusted: "1", attempt: issuer.Drop, want: "old"},
		"a rollback publishes the old key":    {known: "new", attempt: issuer.Switch, back: issuer.Switch, want: "old"},
		"the old key has leaked":              {known: "new", distrusted: "1", attempt: issuer.Drop, leaked: true},
		"the rotation is over":                {known: "new", distrusted: "1"},
		"both keys were retired by hand":      {known: "third", attempt: issuer.Drop},
	} {
		r := issuer.Rotation{Outgoing: []issuer.Key{{ID: "1", KID: "old"}}, Incoming: &issuer.Key{ID: "2", KID: "new"}, Compromised: c.leaked, Distrusted: []string{c.distrusted}}
		s := Snapshot{Record: state.Record{Record: *issuer.NewRecord("", r.Migration())}}
		if s.Record.RollbackTo = c.back; c.attempt != "" {
			s.Record.Attempt = &state.Attempt{Stage: c.attempt, Started: true}
		}
		if got := strings.Join(s.keysOnTheirWay([]string{c.known}), " "); got != c.want {
			t.Errorf("%s: %q is excused, want %q", name, got, c.want)
		}
	}
}

func TestAKeysAgeIsNeverGuessed(t *testing.T) {
	now := time.Date(2026, 6, 15, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ created, seen, want string }{
		{"2025-06-14", "2026-06-15", "over a year old"},
		{"2025-06-16", "2026-06-15", "was made on"},
		{"", "2025-06-14", "over a year old"},
		{"2026-01-01", "2025-06-14", "over a year old"},
		{"", "2025-06-16", "unknown"},
		{"2027-01-01", "2026-06-15", "not a past date"},
		{"June", "2026-06-15", "not a past date"},
	} {
		found, old := checkAge("kid", c.created, c.seen, now)
		if !strings.Contains(found.Message, c.want) || old != (c.want == "over a year old") || (found.Result == issuer.Pass) != (c.want == "was made on") || found.Blocks() {
			t.Errorf("%+v: %t, %+v", c, old, found)
		}
	}
}
