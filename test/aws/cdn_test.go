package aws

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudfront"
	cdntypes "github.com/aws/aws-sdk-go-v2/service/cloudfront/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

const certificateARN = "arn:aws:acm:us-east-1:" + awsfront.Account + ":certificate/1"

func (w *world) blockEverything() {
	w.blockAccount("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")
}

// tryCDN is the sequence of --create-cdn without a domain.
func (w *world) tryCDN(ctx context.Context) (err error) {
	w.site.CDN = &oidc.CDN{}
	if w.site.Issuer, err = w.client.CloudFront.CDNURL(ctx, w.site.Store); err != nil {
		return err
	}
	if w.site.Issuer == oidc.PendingIssuer {
		if _, checks, err := w.client.Publisher.CreateCDN(ctx, w.site); err != nil || checks.Blocked() {
			return fmt.Errorf("CreateCDN: %w\n%s", err, show(checks))
		}
		if w.site.Issuer, err = w.client.CloudFront.CDNURL(ctx, w.site.Store); err != nil {
			return err
		}
	}
	if _, checks, err := w.client.Publisher.Publish(ctx, w.site, false); err != nil || checks.Blocked() {
		return fmt.Errorf("Publish: %w\n%s", err, show(checks))
	}
	return nil
}

func (w *world) createCDN() {
	w.Helper()
	if err := w.tryCDN(w.Context()); err != nil {
		w.Fatal(err)
	}
}

func (w *world) distributions() (all []cdntypes.DistributionSummary, controls int) {
	client := cloudfront.NewFromConfig(w.config)
	return must(client.ListDistributions(w.Context(), &cloudfront.ListDistributionsInput{})).DistributionList.Items,
		len(must(client.ListOriginAccessControls(w.Context(), &cloudfront.ListOriginAccessControlsInput{})).OriginAccessControlList.Items)
}

// wantPrivate wants the bucket closed, and the distribution to serve nothing but the documents.
func (w *world) wantPrivate() {
	w.Helper()
	w.put(w.site.Store.Key("openid/v1/other"), "private", "")
	response := must(w.web.Get(w.site.Issuer + "/openid/v1/other"))
	_ = response.Body.Close()
	if direct := w.anonymous(w.site.Store.Key(issuer.KeysPath)); direct != http.StatusForbidden || response.StatusCode != http.StatusForbidden || w.block() != "true true true true" {
		w.Errorf("the bucket gives %d, another object through the CDN %d; Block Public Access is %s", direct, response.StatusCode, w.block())
	}
}

func TestAPrivateBucketAndItsCDNAreMade(t *testing.T) {
	w := newWorld(t)
	w.blockEverything()
	w.site.Issuer, w.site.CDN, w.site.CreateBucket, w.site.Labels = oidc.PendingIssuer, &oidc.CDN{}, true, map[string]string{"team": "shop"}
	w.readOnly(awsfront.Settings{}, func() {
		planned, checks, err := w.client.Publisher.Publish(t.Context(), w.site, true)
		w.expect(checks, "discovery.cdn", issuer.Warn, "stands for it")
		if err != nil || !strings.Contains(strings.Join(planned, "\n"), "create a CloudFront distribution") {
			t.Errorf("the dry run said %q, %v", planned, err)
		}
		if _, _, err := w.client.Publisher.Publish(t.Context(), w.site, false); err == nil {
			t.Error("published the placeholder")
		}
	})
	w.front.Set(awsfront.Settings{DeployDelay: 500 * time.Millisecond})
	w.createCDN()
	w.rewriteAsKops(w.site)
	w.works(w.site)
	w.wantPrivate()
	w.readOnly(awsfront.Settings{}, w.createCDN)

	made, _ := w.distributions()
	onCDN := must(cloudfront.NewFromConfig(w.config).ListTagsForResource(t.Context(), &cloudfront.ListTagsForResourceInput{Resource: made[0].ARN})).Tags.Items
	onBucket := must(w.s3.GetBucketTagging(t.Context(), &s3.GetBucketTaggingInput{Bucket: w.name()})).TagSet
	onProvider := must(w.iam.GetOpenIDConnectProvider(t.Context(), &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(w.site))})).Tags
	for what, tags := range map[string]any{"distribution": onCDN, "bucket": onBucket, "provider": onProvider} {
		if text := asJSON(tags); !strings.Contains(text, `{"Key":"team","Value":"shop"}`) {
			t.Errorf("the %s has the tags %s", what, text)
		}
	}
}

// Everything fails from the nth call on, for each n: that is what a kill looks like to AWS.
func TestACDNCutShortIsNeverMadeTwice(t *testing.T) {
	w := newWorld(t)
	w.blockEverything()
	for n := 0; ; n++ {
		w.site = newSite("eu-west-1")
		w.site.CreateBucket = true
		w.front.Set(faults(awsfront.Fault{Kind: awsfront.LostReply, Call: "*", After: n}))
		err := w.tryCDN(t.Context())
		injected := w.front.Stats().Injected
		w.front.Set(awsfront.Settings{})
		w.createCDN()
		if made, controls := w.distributions(); len(made) != n+1 || controls != n+1 || len(w.policy()) != 1 {
			t.Fatalf("after call %d failed (%v), %d sites have %d distributions and %d controls; the policy is %q", n+1, err, n+1, len(made), controls, w.policy())
		}
		w.deleteProvider() // Publish reads every provider, so each would add a call
		if injected == 0 {
			if n < 20 {
				t.Fatalf("only %d calls", n)
			}
			return
		}
	}
}

func TestACDNWithAnOwnDomainWaitsForDNS(t *testing.T) {
	for _, path := range []string{"", "/prod"} {
		t.Run("path "+path, func(t *testing.T) {
			w := newWorld(t)
			w.newBucket()
			w.setPolicy(onlyTLS)
			host := *w.name() + ".example.com"
			w.site.Store.Prefix = "clusters/prod"
			w.site.Issuer, w.site.CDN = "https://"+host+path, &oidc.CDN{Certificate: certificateARN}
			_, checks, err := w.client.Publisher.Publish(t.Context(), w.site, false)
			if err != nil {
				t.Fatal(err)
			}
			domain := strings.TrimPrefix(must(w.client.CloudFront.CDNURL(t.Context(), w.site.Store)), "https://")
			w.expect(checks, "discovery.served", issuer.Fail, "Point the DNS name "+host+" at "+domain)
			w.expect(w.client.Prover.Prove(t.Context(), w.site, ""), "discovery.provider", issuer.Fail, "no IAM OIDC provider")
			w.front.Set(awsfront.Settings{CNAMEs: map[string]string{host: domain}})
			w.publish(w.site)
			w.works(w.site)
			w.wantPrivate()

			w.site.Issuer = "https://other.example.com" + path
			w.expect(w.preflight(w.site), "discovery.cdn", issuer.Fail, "serves "+host)
		})
	}
}

func TestCDNsThatAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		region, to, certificate string
		prepare                 func(*world)
		id, cause               string
	}{
		"GovCloud":                 {region: "us-gov-west-1", cause: "GovCloud has no CloudFront"},
		"European Sovereign Cloud": {region: "eusc-de-east-1", cause: "no CloudFront"},
		"China":                    {region: "cn-north-1", cause: "ICP"},
		"no certificate":           {to: "https://oidc.example.com", cause: "--cdn-certificate"},
		"no domain":                {certificate: certificateARN, cause: "--to https://DOMAIN"},
		"a certificate elsewhere":  {to: "https://oidc.example.com", certificate: strings.Replace(certificateARN, "us-east-1", "eu-west-1", 1), cause: "us-east-1"},
		"a path that doesn't fit":  {to: "https://oidc.example.com/od", certificate: certificateARN, cause: "without a path"},
		"somebody's distribution":  {to: "https://d111.cloudfront.net", cause: "is not a distribution that was made for"},
		"KMS":                      {prepare: func(w *world) { w.newBucket(); w.setEncryption(types.ServerSideEncryptionAwsKms) }, id: "discovery.encryption", cause: "CloudFront"},
		"anybody writes":           {prepare: func(w *world) { w.openBucket(); w.setPolicy(worldWrites) }, id: "discovery.writers", cause: "anybody"},
		"a name that is not yours": {prepare: func(w *world) { w.as(awsfront.Caller{Account: otherAccount}).newBucket() }, id: "discovery.bucket", cause: "is taken"},
		"reads only in the org": {prepare: func(w *world) {
			w.newBucket()
			w.setPolicy(denyUnless("s3:Get*", `{"StringNotEquals":{"aws:PrincipalOrgID":"o-lab"}}`))
		}, id: "discovery.policy", cause: "CloudFront's reads"},
	} {
		t.Run(name, func(t *testing.T) {
			region := cmp.Or(c.region, "eu-west-1")
			w := newWorldIn(t, region, region)
			if c.prepare != nil {
				c.prepare(w)
			}
			w.site.CDN, w.site.CreateBucket = &oidc.CDN{Certificate: c.certificate}, true
			w.readOnly(awsfront.Settings{}, func() {
				w.site.Issuer = cmp.Or(c.to, must(w.client.CloudFront.CDNURL(t.Context(), w.site.Store)))
				_, checks, _ := w.client.Publisher.CreateCDN(t.Context(), w.site)
				w.expect(checks, cmp.Or(c.id, "discovery.cdn"), issuer.Fail, c.cause)
			})
		})
	}
}
