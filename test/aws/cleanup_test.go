package aws

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

// at returns the world of another site.
func (w *world) at(s oidc.Site) *world {
	other := *w
	other.site = s
	return &other
}

func (w *world) retire(r oidc.Retirement) ([]string, issuer.Checks) {
	w.Helper()
	changes, checks, err := w.client.Publisher.Retire(w.Context(), r, false)
	if err != nil {
		w.Fatal(err)
	}
	return changes, checks
}

func (w *world) hasProvider(s oidc.Site) bool {
	_, err := w.iam.GetOpenIDConnectProvider(w.Context(), &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(s))})
	return err == nil
}

func TestAfterCleanupOnlyTheNewIssuerAssumesRoles(t *testing.T) {
	m := newMove(t)
	old := m.at(m.old)
	neighbour := m.old
	neighbour.Cluster, neighbour.Store.Prefix = "staging.example.com", "staging"
	neighbour.Issuer = neighbour.Store.URL(false)
	m.publish(neighbour)
	name, arn := m.trusting(allowEC2, allowShop, denyGuest)
	m.roles(true)
	before := m.trust(name)

	r := oidc.Retirement{Site: m.old}
	m.readOnly(awsfront.Settings{}, func() {
		_, checks := m.retire(r)
		m.expect(checks, "cleanup.roles", issuer.Fail, "--allow-role-edits")
		m.expectFix(checks, "cleanup.roles", flag("--allow-role-edits"))
		m.expect(checks, "cleanup.left", issuer.Warn, "stay while a role trusts it")
	})
	r.EditRoles = true
	var planned []string
	m.readOnly(awsfront.Settings{}, func() { planned, _, _ = m.client.Publisher.Retire(t.Context(), r, true) })
	if !m.assumes(arn, m.old, subject) {
		t.Fatal("the old issuer is refused before the cleanup")
	}
	done, checks := m.retire(r)
	m.expect(checks, "cleanup.left", issuer.Warn, "bucket "+m.old.Store.Bucket+" stays")
	if len(done) != 4 || !slices.Equal(done, planned) || checks.Blocked() {
		t.Errorf("the dry run said %q, the run did %q\n%s", planned, done, show(checks))
	}
	if m.assumes(arn, m.old, subject) || !m.assumes(arn, m.site, subject) || m.assumes(arn, m.site, "system:serviceaccount:shop:guest") {
		t.Error("want only the new issuer, with its denial")
	}
	if after := m.trust(name); !slices.Equal(after, slices.Concat(before[:1], before[3:])) || m.hasProvider(m.old) || len(old.keys()) != 2 || len(old.policy()) != 1 {
		t.Errorf("the role has %q, the bucket %q and %q", after, old.keys(), old.policy())
	}
	m.works(neighbour)
	m.readOnly(awsfront.Settings{}, func() { m.retire(r) })
}

func TestCleanupLeavesWhatIsInUse(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(m move, r *oidc.Retirement)
		id      string
		result  issuer.Result
		cause   string
	}{
		"another cluster's provider": {func(_ move, r *oidc.Retirement) { r.Cluster = "clone.example.com" }, "cleanup.shared", issuer.Fail, "belongs to cluster prod.example.com"},
		"another cluster's key": {func(m move, _ *oidc.Retirement) {
			m.old.Keys = keySet(clusterKey, strangerKey)
			m.publish(m.old)
		}, "cleanup.shared", issuer.Fail, strangerKey.KeyID},
		"another cluster's key, in no known store": {func(_ move, r *oidc.Retirement) { r.Store, r.Keys = issuer.Store{}, keySet(secondKey) }, "cleanup.shared", issuer.Fail, clusterKey.KeyID},
		"a role that has no other trust":           {func(m move, _ *oidc.Retirement) { m.trusting(allowShop) }, "cleanup.roles", issuer.Fail, "and nobody else"},
		"a target's provider that is not ours": {func(m move, r *oidc.Retirement) {
			must(m.iam.UntagOpenIDConnectProvider(m.Context(), &iam.UntagOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(m.old)), TagKeys: []string{"KubernetesCluster"}}))
			r.Abandoned = true
		}, "cleanup.left", issuer.Warn, "was not made for this cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t)
			r := oidc.Retirement{Site: m.old, EditRoles: true}
			c.prepare(m, &r)
			m.readOnly(awsfront.Settings{}, func() {
				_, checks := m.retire(r)
				m.expect(checks, c.id, c.result, c.cause)
			})
		})
	}
}

func TestCleanupOfHandMadeDocuments(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	w.put("prod/keys.json", asJSON(keySet(clusterKey)), "")
	w.put("prod/notes.txt", "mine", "")
	w.put("prod/"+issuer.DiscoveryPath, asJSON(map[string]string{"issuer": w.site.Issuer, "jwks_uri": w.site.Issuer + "/keys.json"}), "")
	w.setPolicy(publicAssets)
	must(w.iam.CreateOpenIDConnectProvider(t.Context(), &iam.CreateOpenIDConnectProviderInput{Url: &w.site.Issuer, ClientIDList: []string{issuer.STSAudience}}))
	_, checks := w.retire(oidc.Retirement{Site: w.site})
	w.expect(checks, "cleanup.left", issuer.Warn, "Terraform")
	if keys := w.keys(); !slices.Equal(keys, []string{"prod/notes.txt"}) || w.hasProvider(w.site) || len(w.policy()) != 1 {
		t.Errorf("left %q and %q", keys, w.policy())
	}
}

func TestCleanupAfterTheOldBucketWasDeleted(t *testing.T) {
	w := newWorld(t)
	w.published()
	for _, key := range w.keys() {
		must(w.s3.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: w.name(), Key: &key}))
	}
	must(w.s3.DeleteBucket(t.Context(), &s3.DeleteBucketInput{Bucket: w.name()}))
	_, checks := w.retire(oidc.Retirement{Site: w.site})
	w.expect(checks, "cleanup.left", issuer.Warn, "anybody can take its name")
	if w.hasProvider(w.site) {
		t.Error("the provider stays")
	}
}

func TestCleanupOfACDNCutShortCarriesOn(t *testing.T) {
	w := newWorld(t)
	for n := 0; ; n++ {
		w.site = newSite("eu-west-1")
		w.site.CreateBucket = true
		w.createCDN()
		r := oidc.Retirement{Site: w.site, Abandoned: true}
		w.front.Set(faults(awsfront.Fault{Kind: awsfront.LostReply, Call: "*", After: n}))
		_, _, cut := w.client.Publisher.Retire(t.Context(), r, false)
		injected := w.front.Stats().Injected
		w.front.Set(awsfront.Settings{})
		_, checks := w.retire(r)
		_, policyErr := w.s3.GetBucketPolicy(t.Context(), &s3.GetBucketPolicyInput{Bucket: w.name()})
		keys := slices.DeleteFunc(w.keys(), func(key string) bool { return strings.HasSuffix(key, ".lock") })
		if made, controls := w.distributions(); len(made)+controls+len(keys) > 0 || policyErr == nil || w.hasProvider(w.site) || checks.Blocked() {
			t.Fatalf("after call %d failed (%v): %d distributions, %d controls, objects %q, policy: %v\n%s", n+1, cut, len(made), controls, keys, policyErr, show(checks))
		}
		if injected == 0 {
			w.createCDN() // the store can be used again
			w.works(w.site)
			return
		}
	}
}
