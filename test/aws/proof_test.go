package aws

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

func providerARN(s oidc.Site) string {
	return "arn:aws:iam::" + awsfront.Account + ":oidc-provider/" + strings.TrimPrefix(s.Issuer, "https://")
}

func (w *world) published() {
	w.openBucket()
	w.publish(w.site)
}

func (w *world) removeAudience() {
	must(w.iam.RemoveClientIDFromOpenIDConnectProvider(w.Context(), &iam.RemoveClientIDFromOpenIDConnectProviderInput{
		OpenIDConnectProviderArn: aws.String(providerARN(w.site)), ClientID: aws.String(issuer.STSAudience),
	}))
}

// Each breakage must be seen twice over: by our own proof, and in STS's refusal.
func TestBreakageIsExplained(t *testing.T) {
	for name, c := range map[string]struct {
		damage         func(*world)
		id, proof, sts string
	}{
		"made private": {func(w *world) {
			must(w.s3.DeleteBucketPolicy(w.Context(), &s3.DeleteBucketPolicyInput{Bucket: w.name()}))
		}, "discovery.served", "403 Forbidden", "could not get the token's key"},
		"another issuer named": {func(w *world) {
			key := w.site.Store.Key(issuer.DiscoveryPath)
			w.put(key, strings.Replace(w.read(key), w.site.Issuer, w.site.Issuer+"/", 1), "")
		}, "discovery.served", "names the issuer", "could not get the token's key"},
		"another key under the same ID": {func(w *world) {
			other := w.site
			other.Keys = keySet(strangerKey)
			other.Keys.Keys[0].KeyID = clusterKey.KeyID
			w.put(w.site.Store.Key(issuer.KeysPath), string(must(oidc.Files(other))[issuer.KeysPath]), "")
		}, "discovery.served", "doesn't serve the signing key " + clusterKey.KeyID, "could not get the token's key"},
		"audience removed": {(*world).removeAudience, "discovery.provider", "lacks the audience sts.amazonaws.com", "additionalAudiences"},
		"provider deleted": {(*world).deleteProvider, "discovery.provider", "no IAM OIDC provider", "no IAM OIDC provider"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.published()
			_, role := w.role(must(w.client.IAM.TrustPolicy(t.Context(), w.site.Issuer, "shop", "web")))
			c.damage(w)
			w.expect(w.client.Prover.Prove(t.Context(), w.site, token(w.site.Issuer)), c.id, issuer.Fail, c.proof)
			w.expect(w.client.Prover.AssumeRole(t.Context(), role, token(w.site.Issuer)), "sts.assume-role", issuer.Fail, c.sts)
			if c.id == "discovery.served" {
				w.expect(w.client.Prover.Served(t.Context(), w.site.Issuer, w.site.Keys), "discovery.old-served", issuer.Fail, c.proof)
			}
		})
	}
}

func TestTokensThatSTSRefuses(t *testing.T) {
	w := newWorld(t)
	w.published()
	iss, ctx := w.site.Issuer, t.Context()
	_, role := w.role(must(w.client.IAM.TrustPolicy(ctx, iss, "shop", "web")))
	for _, c := range []struct {
		role, token string
		result      issuer.Result
		text        string
	}{
		{role, sign(clusterKey, iss, subject, "amazonaws.com", time.Hour), issuer.Pass, subject},
		{role, sign(clusterKey, iss, subject+"2", issuer.STSAudience, time.Hour), issuer.Fail, "doesn't trust " + subject + "2"},
		{role, sign(clusterKey, iss, subject, issuer.STSAudience, -time.Hour), issuer.Fail, "clocks"},
		{role + "-gone", token(iss), issuer.Fail, "doesn't exist"},
		{"web", token(iss), issuer.Fail, "not the ARN of a role"},
		{role, "not-a.to.ken", issuer.Unknown, "not a JWT"},
		{"", token(iss), issuer.Warn, "STS was not tried"},
	} {
		checks := w.client.Prover.AssumeRole(ctx, c.role, c.token)
		w.expect(checks, "sts.assume-role", c.result, c.text)
		if strings.Contains(show(checks), c.token[strings.LastIndex(c.token, "."):]) {
			t.Errorf("the signature is in %s", show(checks))
		}
	}
	w.expect(w.client.Prover.Prove(ctx, w.site, sign(strangerKey, iss, subject, "x", time.Hour)), "discovery.served", issuer.Fail, "verifies a fresh token")
	w.expect(w.client.Prover.Prove(ctx, w.site, ""), "discovery.served", issuer.Warn, "no token")

	w.front.Set(faults(awsfront.Fault{Kind: awsfront.ServerError, Call: "*"}))
	checks := append(w.client.Prover.Prove(ctx, w.site, token(iss)), w.client.Prover.AssumeRole(ctx, role, token(iss))...)
	for _, id := range []string{"discovery.served", "discovery.provider", "sts.assume-role"} {
		w.expect(checks, id, issuer.Unknown, "")
	}
}

func TestSTSIsQuotedAndItsGenericAnswerKnown(t *testing.T) {
	w := newWorld(t)
	w.published()
	_, role := w.role(must(w.client.IAM.TrustPolicy(t.Context(), w.site.Issuer, "shop", "web")))
	w.front.Set(awsfront.Settings{ResourceControlPolicy: `{"Statement":{"Effect":"Deny","Principal":"*","Action":"sts:AssumeRoleWithWebIdentity","Resource":"*",
		"Condition":{"Null":{"token.example.com:sub":"true"}}}}`})
	checks := w.client.Prover.AssumeRole(t.Context(), role, token(w.site.Issuer))
	w.expect(checks, "sts.assume-role", issuer.Fail, "STS says AccessDenied: Not authorized to perform sts:AssumeRoleWithWebIdentity with an explicit deny")
	w.expect(checks, "sts.assume-role", issuer.Fail, "issuers that the organization's policy trusts")

	w.front.Set(awsfront.Settings{VagueSTS: true, IAMDelay: time.Second})
	w.site.Audiences = []string{"backup"}
	backup := sign(clusterKey, w.site.Issuer, subject, "backup", time.Hour)
	checks = w.client.Prover.AssumeRole(t.Context(), role, backup)
	w.expect(checks, "sts.assume-role", issuer.Fail, "could not be validated")
	w.expect(checks, "sts.assume-role", issuer.Fail, "with the audience backup")

	// It is also what IAM's delay looks like, and so is waited out.
	w.site.Store.Prefix = "second"
	w.site.Issuer = w.site.Store.URL(false)
	_, role = w.role(must(w.client.IAM.TrustPolicy(t.Context(), w.site.Issuer, "shop", "web")))
	_, _, _ = w.client.Publisher.Publish(t.Context(), w.site, false) // it doesn't wait for the provider
	w.wait(20 * time.Second)
	w.expect(w.client.Prover.AssumeRole(t.Context(), role, token(w.site.Issuer)), "sts.assume-role", issuer.Pass, "")
}

func TestEveryTrustedKeyIsPublished(t *testing.T) {
	w := newWorld(t)
	w.published()
	one := w.site
	w.site.Keys = keySet(secondKey, clusterKey)
	w.expect(w.client.Prover.Prove(t.Context(), w.site, token("x")), "discovery.served", issuer.Fail, secondKey.KeyID)
	w.publish(w.site)
	w.expect(w.client.Prover.Prove(t.Context(), w.site, sign(secondKey, "x", subject, "x", time.Hour)), "discovery.served", issuer.Pass, "2 keys")

	// kOps publishes a staged key before any server has it.
	w.readOnly(awsfront.Settings{}, func() { w.publish(one) })
	w.expect(w.preflight(one), "discovery.documents", issuer.Warn, secondKey.KeyID)
}

func TestExistingProviderIsReused(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	must(w.iam.CreateOpenIDConnectProvider(t.Context(), &iam.CreateOpenIDConnectProviderInput{Url: &w.site.Issuer, ClientIDList: []string{"vault"}}))
	w.expect(w.preflight(w.site), "discovery.adoption", issuer.Warn, "remove the audiences vault")
	w.publish(w.site)
	provider := must(w.iam.GetOpenIDConnectProvider(t.Context(), &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(w.site))}))
	if !slices.Equal(provider.ClientIDList, []string{"vault", "amazonaws.com", issuer.STSAudience}) {
		t.Errorf("audiences: %q", provider.ClientIDList)
	}
	w.site.Audiences = []string{"vault"}
	w.expect(w.preflight(w.site), "discovery.adoption", issuer.Pass, "")
}

func TestFilesAppliedByOthersNeedNothingMore(t *testing.T) {
	w := newWorld(t)
	w.openBucket()
	files := must(oidc.Files(w.site))
	w.setPolicy(statementsOf(string(files["bucket-policy.json"]))...)
	for _, path := range []string{issuer.DiscoveryPath, issuer.KeysPath} {
		w.put(w.site.Store.Key(path), string(files[path]), "")
	}
	must(w.iam.CreateOpenIDConnectProvider(t.Context(), &iam.CreateOpenIDConnectProviderInput{Url: &w.site.Issuer, ClientIDList: []string{"amazonaws.com", issuer.STSAudience}}))
	w.readOnly(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "s3:GetAccountPublicAccessBlock"}), func() { w.publish(w.site) })
	w.works(w.site)
	if status := w.anonymous(w.site.Store.Key(issuer.KeysPath)); status != http.StatusOK {
		t.Errorf("status %d", status)
	}

	w.site.Cluster = "1.prod.example.com"
	want := "import {\n  to = aws_iam_openid_connect_provider.prefix_1-prod-example-com\n  id = \"" + providerARN(w.site) + "\"\n}\n"
	if got := must(w.client.IAM.ImportBlock(t.Context(), w.site)); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestIAMIsLeftAloneUntilTheIssuerServesOurKeys(t *testing.T) {
	for name, existing := range map[string]bool{"no provider is made": false, "no audience is added": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.newBucket()
			host := *w.name() + ".example.com"
			w.site.Issuer = "https://" + host + "/prod"
			if existing {
				must(w.iam.CreateOpenIDConnectProvider(t.Context(), &iam.CreateOpenIDConnectProviderInput{Url: &w.site.Issuer, ClientIDList: []string{"vault"}}))
			}
			// The CDN serves another bucket. The second run finds the documents written already.
			w.front.Set(awsfront.Settings{CDNs: map[string]string{host: "elsewhere"}})
			for range 2 {
				_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
				w.expect(checks, "discovery.served", issuer.Fail, host)
				provider, lookup := w.iam.GetOpenIDConnectProvider(t.Context(), &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(w.site))})
				if err != nil || (lookup == nil) != existing || existing && !slices.Equal(provider.ClientIDList, []string{"vault"}) {
					t.Fatalf("Publish: %v; the provider is %+v (%v)", err, provider, lookup)
				}
			}
			w.serveAt(host)
			w.publish(w.site)
			w.works(w.site)
		})
	}
}
